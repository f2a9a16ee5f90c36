//! Runs a kernel on files.
//!
//! ```text
//! cargo run --release --example run -- 'y[i] += A[i,j] * x[j]' A=graph.mtx x=x.npy --out y=y.npy
//! ```

mod ranks;

use std::error::Error;
use std::io::Write;
use std::process::ExitCode;
use std::str::FromStr;
use std::time::{Duration, Instant};

use clap::{CommandFactory, Parser, ValueEnum};
use ranks::World;
use redpoll::{
    Backend, Device, Format, InOut, Jit, Kernel, Literal, Options, Output, Stage, Tensor, io,
};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Runs a Redpoll kernel on .npy, .mtx, .tns, .npz, .safetensors and .arrow files.
#[derive(Parser)]
#[command(name = "run")]
struct Cli {
    /// The kernel's text, or @FILE
    program: String,
    /// A number, a file, or FILE:TENSOR for one of an archive, which is otherwise its only one or NAME.
    /// A name that the program also assigns is in-out
    #[arg(value_name = "NAME=VALUE", value_parser = pair)]
    arguments: Vec<(String, String)>,
    /// Write a result: .npy, .npz or .safetensors dense, .mtx or .tns sparse. Without this, the last result is printed
    #[arg(long, value_name = "NAME=FILE", value_parser = pair)]
    out: Vec<(String, String)>,
    /// Also compute the gradient of the result in this input, and print it or write it
    #[arg(long, value_name = "NAME[=FILE]", value_parser = optional_pair)]
    grad: Vec<(String, Option<String>)>,
    /// The storage of an input or output: dense, csr, csc, dcsr, coo, csf, or levels such as
    /// dense,compressed
    #[arg(long, value_name = "NAME=FORMAT", value_parser = parsed::<Format>)]
    format: Vec<(String, Format)>,
    /// The value of an input's or an output's unstored elements
    #[arg(long, value_name = "NAME=VALUE", value_parser = parsed::<Literal>)]
    fill: Vec<(String, Literal)>,
    /// Keep a result to the pattern of a sparse input
    #[arg(long, value_name = "NAME=INPUT", value_parser = pair)]
    pattern: Vec<(String, String)>,
    /// The number of threads [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Run on a device: opencl or cuda, or one of several, as in cuda:1
    #[arg(long, value_name = "DEVICE")]
    device: Option<Device>,
    /// Under mpirun, give each rank an even block of this input along the axis. Rank 0 prints and writes the whole results
    #[arg(long, value_name = "NAME=AXIS", value_parser = parsed::<usize>, conflicts_with_all = ["device", "time"])]
    shard: Vec<(String, usize)>,
    /// Print the kernel at a stage of its compilation
    #[arg(long, value_name = "STAGE")]
    show: Vec<Shown>,
    /// End with a line of JSON: compile_us and run_ns
    #[arg(long)]
    time: bool,
    /// Use Cranelift alone, with 128-bit vectors
    #[arg(long)]
    portable: bool,
    /// Compute floats exactly as written
    #[arg(long)]
    strict: bool,
    /// Compile each statement to its own scalar loops
    #[arg(long)]
    no_optimize: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shown {
    #[value(alias = "ir")]
    Typed,
    TypedGraph,
    Transformed,
    TransformedGraph,
    Loops,
    Storage,
    Lowered,
    Vectorised,
    Machine,
    #[value(alias = "clif")]
    Cranelift,
    #[value(alias = "asm")]
    Assembly,
    Device,
    Cuda,
}

impl From<Shown> for Stage {
    fn from(shown: Shown) -> Stage {
        match shown {
            Shown::Typed => Stage::Typed,
            Shown::Transformed => Stage::Transformed,
            Shown::TypedGraph => Stage::TypedGraph,
            Shown::TransformedGraph => Stage::TransformedGraph,
            Shown::Loops => Stage::Loops,
            Shown::Storage => Stage::Storage,
            Shown::Lowered => Stage::Lowered,
            Shown::Vectorised => Stage::Vectorised,
            Shown::Machine => Stage::Machine,
            Shown::Cranelift => Stage::Cranelift,
            Shown::Assembly => Stage::Assembly,
            Shown::Device => Stage::Device,
            Shown::Cuda => Stage::Cuda,
        }
    }
}

fn pair(text: &str) -> Result<(String, String)> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, value)| !name.is_empty() && !value.is_empty())
        .ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn optional_pair(text: &str) -> Result<(String, Option<String>)> {
    if text.contains('=') {
        pair(text).map(|(name, path)| (name, Some(path)))
    } else {
        Ok((text.into(), None))
    }
}

fn parsed<T: FromStr<Err: Error + Send + Sync + 'static>>(text: &str) -> Result<(String, T)> {
    let (name, value) = pair(text)?;
    Ok((name, value.parse()?))
}

fn load(name: &str, file: &str, format: &Format) -> redpoll::Result<Tensor> {
    let archive_end = |ending: &str| Some(file.find(ending)? + ending.len());
    let end = [".npz", ".safetensors", ".arrow", ".feather"].into_iter().find_map(archive_end);
    match end.map(|end| file.split_at(end)) {
        Some((path, rest)) if let Some(tensor) = rest.strip_prefix(':') => {
            io::Archive::open(path)?.load_as(tensor, format)
        }
        Some((path, "")) => {
            let archive = io::Archive::open(path)?;
            let names = archive.names();
            archive.load_as(if let [only] = &names[..] { only } else { name }, format)
        }
        _ => io::load_as(file, format),
    }
}

/// A kernel's arguments. Each output comes with whether it is in-out.
#[derive(Clone)]
struct Call {
    inputs: Vec<Tensor>,
    outputs: Vec<(Tensor, bool)>,
}

impl Call {
    fn with<T>(&mut self, body: impl FnOnce(&[Tensor], &mut [&mut dyn Output]) -> T) -> T {
        let (mut in_outs, mut plain) = (Vec::new(), Vec::new());
        let order: Vec<_> = self.outputs.iter().map(|output| output.1).collect();
        for (tensor, in_out) in &mut self.outputs {
            if *in_out { in_outs.push(InOut(tensor)) } else { plain.push(tensor) }
        }
        let mut in_outs = in_outs.iter_mut().map(|output| output as &mut dyn Output);
        let mut plain = plain.into_iter().map(|output| output as &mut dyn Output);
        let next = |in_out| if in_out { in_outs.next() } else { plain.next() };
        body(&self.inputs, &mut order.into_iter().filter_map(next).collect::<Vec<_>>())
    }
}

impl Cli {
    /// What `--format` and `--fill` say of a name.
    fn format(&self, name: &str) -> Option<Format> {
        let format = self.format.iter().rfind(|entry| entry.0 == name).map(|entry| entry.1.clone());
        match self.fill.iter().rfind(|entry| entry.0 == name) {
            Some(&(_, fill)) => Some(format.unwrap_or_default().fill(fill)),
            None => format,
        }
    }

    /// The options, and the files that the arguments name. Numbers become constants, unless
    /// a gradient is taken in them.
    fn options(
        &self,
        jit: &Jit,
        text: &str,
        world: Option<&World>,
    ) -> Result<(Options, Vec<(&str, Tensor)>)> {
        let backend = if self.portable { Backend::Portable } else { Backend::Tuned };
        let mut options = Options::new()
            .backend(backend)
            .strict(self.strict)
            .optimize(!self.no_optimize)
            .device(self.device);
        let mut files = Vec::new();
        for (name, value) in &self.arguments {
            match value.parse::<Literal>() {
                Ok(_) if self.grad.iter().any(|grad| grad.0 == *name) => {
                    files.push((name.as_str(), Tensor::new(vec![value.parse::<f64>()?], &[])?))
                }
                Ok(number) => options = options.constant(name, number),
                Err(_) => files.push((
                    name.as_str(),
                    load(name, value, &self.format(name).unwrap_or_default())?,
                )),
            }
        }
        options = options.inputs(files.iter().map(|file| file.0));
        let mut outputs: Vec<_> = self.out.iter().map(|out| out.0.clone()).collect();
        if outputs.is_empty() {
            outputs.extend(jit.kernel_with(text, &options)?.outputs().map(String::from));
        }
        let mut seen = std::collections::HashSet::new();
        outputs.retain(|name| seen.insert(name.clone()));
        for (name, input) in &self.pattern {
            options = options.pattern(name, input);
        }
        // An in-out argument has its format already. Any other name must be assigned.
        for name in
            self.format.iter().map(|entry| &entry.0).chain(self.fill.iter().map(|entry| &entry.0))
        {
            if let Some(format) =
                self.format(name).filter(|_| files.iter().all(|file| file.0 != name))
            {
                options = options.format(name, format);
            }
        }
        if let Some(World { ranks, .. }) = world {
            options = self
                .shard
                .iter()
                .fold(options.ranks(ranks), |options, (name, axis)| options.shard(name, *axis));
            for (name, tensor) in &mut files {
                if let Some(&(_, axis)) = self.shard.iter().rfind(|shard| shard.0 == *name)
                    && let Some(&extent) = tensor.shape().get(axis)
                {
                    *tensor = tensor.block(axis, ranks.share(extent))?;
                }
            }
        }
        Ok((options.outputs(outputs), files))
    }

    fn kernel(&self, jit: &Jit, text: &str, options: &Options) -> redpoll::Result<Kernel> {
        let kernel = jit.kernel_with(text, options)?;
        if self.grad.is_empty() {
            Ok(kernel)
        } else {
            kernel.value_and_grad(self.grad.iter().map(|grad| &grad.0))
        }
    }

    fn run(&self, world: Option<&World>) -> Result<()> {
        let text = match self.program.strip_prefix('@') {
            Some(path) => {
                std::fs::read_to_string(path).map_err(|cause| format!("{path}: {cause}"))?
            }
            None => self.program.clone(),
        };
        let jit = Jit::new()?;
        let (options, files) = self.options(&jit, &text, world)?;
        let is_first = world.is_none_or(World::is_first);
        let kernel = self.kernel(&jit, &text, &options)?;
        let mut words: Vec<_> = text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        words.extend(self.pattern.iter().map(|pair| &*pair.1));
        for (name, _) in
            self.arguments.iter().filter(|argument| is_first && !words.contains(&&*argument.0))
        {
            eprintln!("warning: the kernel does not use `{name}`");
        }
        let file = |name: &str| files.iter().find(|file| file.0 == name).map(|file| file.1.clone());
        let mut call = Call {
            inputs: kernel
                .inputs()
                .filter(|name| kernel.outputs().all(|output| output != *name))
                .filter_map(file)
                .collect(),
            outputs: kernel
                .outputs()
                .map(|name| file(name).map_or((Tensor::default(), false), |start| (start, true)))
                .collect(),
        };
        // A tuple is an output for each element.
        let mut names = Vec::from_iter(kernel.outputs().map(String::from));
        if call.outputs.iter().all(|output| !output.1) {
            names = kernel
                .output_types(&call.inputs[..])?
                .into_iter()
                .map(|output| output.name)
                .collect();
            call.outputs = vec![(Tensor::default(), false); names.len()];
        }
        let fresh = call.clone();

        let mut stdout = std::io::stdout().lock();
        for &stage in self.show.iter().filter(|_| is_first) {
            writeln!(
                stdout,
                "{}",
                call.with(|inputs, outputs| kernel.show(stage.into(), inputs, outputs))?
            )?;
        }
        call.with(|inputs, outputs| kernel.run(inputs, outputs))?;
        for ((result, _), axis) in call.outputs.iter_mut().zip(kernel.sharded_axes()) {
            if let Some((world, axis)) = world.zip(axis) {
                *result = world.ranks.gather(result, axis)?.unwrap_or_default();
            }
        }
        if !is_first {
            return Ok(());
        }
        let results = names
            .iter()
            .map(String::as_str)
            .zip(call.outputs)
            .map(|(name, (result, _))| (name, result))
            .collect::<Vec<_>>();
        let times = self
            .time
            .then(|| times(|jit| self.kernel(jit, &text, &options), &kernel, fresh))
            .transpose()?;

        let (values, gradients) = results.split_at(results.len() - self.grad.len());
        let gradients = || self.grad.iter().map(|grad| grad.1.as_ref()).zip(gradients);
        let mut saved = Vec::from_iter(
            gradients().filter_map(|(path, own)| Some((path?, own.0, own.1.view()))),
        );
        for (name, path) in &self.out {
            let parts = results
                .iter()
                .filter(|result| result.0.split('.').next() == Some(name) || result.0 == name);
            saved.extend(parts.map(|result| (path, result.0, result.1.view())));
        }
        io::save_named(&saved)?;
        let printed = gradients().filter(|(path, _)| path.is_none()).map(|(_, own)| own);
        for (name, result) in values.iter().filter(|_| self.out.is_empty()).chain(printed) {
            writeln!(stdout, "{name}: {} {:?}\n{result}", result.dtype(), result.shape())?;
        }
        if let Some((compile, run)) = times {
            writeln!(
                stdout,
                r#"{{"compile_us": {:.1}, "run_ns": {:.1}}}"#,
                compile * 1e6,
                run * 1e9
            )?;
        }
        Ok(())
    }
}

/// The seconds that an uncached compile takes, as a median, and that a warm call takes at best.
fn times(
    make: impl Fn(&Jit) -> redpoll::Result<Kernel>,
    kernel: &Kernel,
    mut call: Call,
) -> Result<(f64, f64)> {
    let mut compiles = Vec::new();
    for _ in 0..9 {
        let jit = Jit::new()?;
        compiles.push(call.with(|inputs, outputs| {
            let start = Instant::now();
            make(&jit)?.compile(inputs, outputs)?;
            Ok::<_, redpoll::Error>(start.elapsed())
        })?);
    }
    compiles.sort();
    call.with(|inputs, outputs| {
        let (mut best, mut batch, begun) = (f64::INFINITY, 1u32, Instant::now());
        kernel.run(inputs, &mut *outputs)?;
        while best.is_infinite() || begun.elapsed() < Duration::from_millis(300) {
            let start = Instant::now();
            (0..batch).try_for_each(|_| kernel.run(inputs, &mut *outputs))?;
            let elapsed = start.elapsed();
            best = best.min(elapsed.as_secs_f64() / f64::from(batch));
            batch *= if elapsed < Duration::from_millis(5) { 2 } else { 1 };
        }
        Ok((compiles[compiles.len() / 2].as_secs_f64(), best))
    })
}

/// Whether the other ranks know nothing of an error.
fn is_local(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref::<redpoll::Error>().is_none_or(|error| error.rank().is_none())
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    for (at, (name, _)) in cli.arguments.iter().enumerate() {
        if cli.arguments[..at].iter().any(|earlier| earlier.0 == *name) {
            Cli::command()
                .error(clap::error::ErrorKind::ArgumentConflict, format!("`{name}` is given twice"))
                .exit();
        }
    }
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(cli.threads.map_or(0, usize::from))
        .use_current_thread()
        .build_global();
    if !cli.shard.is_empty() && !cfg!(feature = "mpi") {
        Cli::command()
            .error(
                clap::error::ErrorKind::ArgumentConflict,
                "--shard needs a build with the feature `mpi`",
            )
            .exit();
    }
    let run = || -> Result<()> {
        pool?;
        let world = (!cli.shard.is_empty()).then(World::join).transpose()?;
        let result = cli.run(world.as_ref());
        // A rank that has failed alone, as on a file, must not wait for the others to end MPI.
        std::mem::forget(world.filter(|_| result.as_ref().is_err_and(|error| is_local(&**error))));
        result
    };
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
