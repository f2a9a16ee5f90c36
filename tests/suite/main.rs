//! The integration tests, in one binary so that they link once.

mod accuracy;
mod arrays;
mod conformance;
mod data;
mod defaults;
mod derivatives;
mod devices;
mod embedding;
mod errors;
mod files;
mod found;
mod generated;
mod language;
mod programs;
mod ranks;
mod shapes;
mod sparse;
mod statements;
mod support;
mod tasks;
mod threads;
mod tuning;
mod whole;
mod worlds;
