//! Copies the manual for rustdoc, with its links between files turned into links between modules.

use std::path::Path;
use std::{fs, io};

fn module(page: &str) -> String {
    match page {
        "readme" => "crate".into(),
        "arrays" => "crate::array".into(),
        "tracing" => "crate::trace".into(),
        _ => format!("crate::manual::{page}"),
    }
}

pub fn copy(to: &Path) -> io::Result<()> {
    let mut paths = vec!["README.md".into(), "CHANGELOG.md".into()];
    for entry in fs::read_dir("docs")? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.is_file() && path.extension().is_some_and(|kind| kind == "md"));
    let stems = Vec::from_iter(
        paths.iter().map(|path| path.file_stem().unwrap_or_default().to_string_lossy()),
    );
    for (path, stem) in paths.iter().zip(&stems) {
        let mut text = fs::read_to_string(path)?;
        for other in &stems {
            for folder in ["", "docs/", "../"] {
                let link = format!("]({}", module(&other.to_lowercase()));
                text = text.replace(&format!("]({folder}{other}.md"), &link);
            }
        }
        // Rustdoc takes no pictures along.
        let without_picture =
            |line: &str| match line.strip_prefix("![").and_then(|it| it.split_once("](")) {
                Some((caption, file)) => {
                    format!("{caption} is drawn in `docs/{}`.\n", file.trim_end_matches(')'))
                }
                None => format!("{line}\n"),
            };
        let text = String::from_iter(text.lines().map(without_picture));
        fs::write(to.join(format!("{}.md", stem.to_lowercase())), text)?;
    }
    Ok(())
}
