//! Parses printed IR.
