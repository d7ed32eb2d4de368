//! Checks that no files of the crate import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The text of each file, by the path of its module.
type Sources = BTreeMap<String, String>;

fn read(folder: &Path, module: &str, sources: &mut Sources) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let module = match path.file_stem().unwrap().to_str().unwrap() {
            "lib" | "mod" => module.to_string(),
            name => format!("{module}::{name}"),
        };
        if path.is_dir() {
            read(&path, &module, sources);
        } else {
            sources.insert(module, std::fs::read_to_string(path).unwrap());
        }
    }
}

/// The paths that a file's own `use` lines name. Those of its inline modules are indented.
fn used_paths(text: &str) -> Vec<String> {
    let text = format!("\n{text}");
    let starts = ["\nuse ", "\npub use ", "\npub(crate) use ", "\npub(super) use "];
    let mut paths = Vec::new();
    for rest in starts.iter().flat_map(|start| text.split(start).skip(1)) {
        let mut prefixes = Vec::new();
        for part in rest[..=rest.find(';').unwrap()].split_inclusive(['{', ',', '}', ';']) {
            let (name, end) = part.split_at(part.len() - 1);
            match name.split_whitespace().next().unwrap_or_default() {
                name if end == "{" => prefixes.push(name),
                "" => {}
                name => paths.push(prefixes.concat() + name),
            }
            prefixes.truncate(prefixes.len() - usize::from(end == "}"));
        }
    }
    paths
}

/// The file in which `path` ends, when `module` uses it. Returns `None` for another crate.
fn resolve<'a>(sources: &'a Sources, module: &str, path: &str) -> Option<&'a str> {
    let file = |name: &str| sources.get_key_value(name).map(|(name, _)| name.as_str());
    let mut found = file(module)?;
    for name in path.split("::") {
        found = match name {
            "crate" => file(name)?,
            "super" => file(found.rsplit_once("::")?.0)?,
            "self" => found,
            _ => match file(&format!("{found}::{name}")) {
                Some(child) => child,
                None => break,
            },
        };
    }
    Some(found).filter(|found| *found != module)
}

/// The files that lie on a circle, or between two. A file that imports from a folder's `mod.rs`
/// counts as importing all that this exports.
fn in_circles(sources: &Sources) -> Vec<&str> {
    let mut imports = BTreeSet::new();
    for (module, text) in sources {
        let files = used_paths(text).into_iter().filter_map(|it| resolve(sources, module, &it));
        imports.extend(files.map(|file| (module.as_str(), file)));
    }
    loop {
        let (importers, imported): (BTreeSet<_>, BTreeSet<_>) = imports.iter().copied().unzip();
        if importers == imported {
            return Vec::from_iter(importers);
        }
        imports.retain(|(from, to)| imported.contains(from) && importers.contains(to));
    }
}

fn sources() -> Sources {
    let mut sources = Sources::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "crate", &mut sources);
    sources
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_eq!(in_circles(&sources()), [""; 0]);
}

#[test]
fn a_planted_circle_is_found_however_its_import_is_written() {
    for (module, line) in [
        ("crate::config", "use crate::engine::Engine;"),
        ("crate::config", "use crate::Engine;"),
        ("crate::queue::fifo", "pub(super) use super::state::Queue;"),
        (
            "crate::link",
            "use crate::{\n    view::{Drain, Egress},\n    schedule::Scheduler as S,\n};",
        ),
    ] {
        let mut sources = sources();
        sources.get_mut(module).unwrap().push_str(line);
        assert!(in_circles(&sources).contains(&module), "{line}");
    }
}
