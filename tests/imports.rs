//! Imports run one way. These tests read the `use` lines of the source, and leave out its unit tests.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const LIBRARY: &str = "src";
const GATEWAY: &str = "src/bin/stampede-gateway";

/// A module's path from the root of its crate, which has the empty path.
type Module = Vec<String>;

/// What each module imports.
type Graph = BTreeMap<Module, BTreeSet<Module>>;

#[test]
fn the_librarys_modules_form_no_cycle() {
    assert_no_cycle(&merged(&imports(LIBRARY), top_level));
}

#[test]
fn the_engines_files_form_no_cycle() {
    let mut graph = imports(LIBRARY);
    graph.retain(|module, _| top_level(module) == ["engine"]);
    assert_no_cycle(&graph);
}

#[test]
fn the_gateways_modules_form_no_cycle() {
    assert_no_cycle(&merged(&imports(GATEWAY), top_level));
}

#[test]
fn the_gateways_files_form_no_cycle() {
    assert_no_cycle(&imports(GATEWAY));
}

#[test]
fn every_form_of_import_is_read() {
    let source = "use std::fmt;\n\
        pub(crate) use self::a::A;\n\
        use super::{\n    b::{self, B},\n    c as d,\n};\n\
        // use crate::e;\n\
        fn f() {\n    use crate::g::*;\n}\n\
        #[cfg(test)]\nmod tests {\n    use crate::h;\n}\n";
    let paths = used_paths(source);
    assert_eq!(paths, ["std::fmt", "self::a::A", "super::b::self", "super::b::B", "super::c", "crate::g::*"]);

    let here = module("x::y");
    let modules = BTreeSet::from(["", "g", "x", "x::b", "x::y", "x::y::a"].map(module));
    let found: Vec<_> = paths.iter().filter_map(|path| resolve(path, &here, &modules)).collect();
    assert_eq!(found, ["x::y::a", "x::b", "x::b", "x", "g"].map(module));
}

#[test]
#[should_panic(expected = "b -> c -> d -> b")]
fn a_cycle_is_named() {
    let edges = [("a", "b"), ("b", "c"), ("c", "d"), ("d", "b")];
    assert_no_cycle(&edges.map(|(from, to)| (module(from), BTreeSet::from([module(to)]))).into());
}

fn module(path: &str) -> Module {
    path.split_terminator("::").map(str::to_owned).collect()
}

fn top_level(module: &Module) -> Module {
    module.iter().take(1).cloned().collect()
}

/// The imports between the files of the crate in this directory.
fn imports(directory: &str) -> Graph {
    let mut sources = BTreeMap::new();
    read_sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join(directory), &[], &mut sources);
    let modules: BTreeSet<_> = sources.keys().cloned().collect();
    let mut graph = Graph::new();
    for (module, source) in &sources {
        let paths = used_paths(source);
        let imported = paths.iter().filter_map(|path| resolve(path, module, &modules));
        graph.insert(module.clone(), imported.filter(|other| other != module).collect());
    }
    graph
}

fn read_sources(directory: &Path, parent: &[String], sources: &mut BTreeMap<Module, String>) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = match name {
            "bin" | "simulation" | "tests" => continue,
            "lib" | "main" | "mod" => parent.to_vec(),
            _ => [parent, &[name.to_owned()]].concat(),
        };
        if path.is_dir() {
            read_sources(&path, &module, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.insert(module, fs::read_to_string(&path).unwrap());
        }
    }
}

/// Each path that a file imports, with its braces expanded.
fn used_paths(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut paths = Vec::new();
    let mut rest = code;
    while let Some((line, after)) = rest.split_once('\n') {
        let mut words = line.split_whitespace().skip_while(|word| word.starts_with("pub"));
        if words.next() == Some("use") {
            let (_, tree) = rest.split_once("use ").unwrap();
            let (tree, _) = tree.split_once(';').unwrap();
            paths.extend(expanded(tree));
        }
        rest = after;
    }
    paths
}

fn expanded(tree: &str) -> Vec<String> {
    let mut paths = Vec::new();
    // What stands before each brace that is open.
    let mut prefixes = Vec::new();
    for piece in tree.split_inclusive(['{', '}', ',']) {
        let name = piece.trim_end_matches(['{', '}', ',']).split_whitespace().next();
        if piece.ends_with('{') {
            prefixes.push(name.unwrap_or_default());
        } else if let Some(name) = name {
            paths.push(prefixes.concat() + name);
        }
        if piece.ends_with('}') {
            prefixes.pop();
        }
    }
    paths
}

/// The last module on a path, unless the path leads into another crate.
fn resolve(path: &str, here: &Module, modules: &BTreeSet<Module>) -> Option<Module> {
    let mut reached = here.clone();
    for (position, name) in path.split("::").enumerate() {
        let child = [&reached[..], &[name.to_owned()]].concat();
        match name {
            "crate" => reached.clear(),
            "super" => drop(reached.pop()),
            "self" => {}
            _ if modules.contains(&child) => reached = child,
            _ if position == 0 => return None,
            _ => break,
        }
    }
    Some(reached)
}

/// The imports between groups of modules.
fn merged(graph: &Graph, group_of: impl Fn(&Module) -> Module) -> Graph {
    let mut groups = Graph::new();
    for (module, imported) in graph {
        let group = group_of(module);
        let others: Vec<_> = imported.iter().map(&group_of).filter(|other| *other != group).collect();
        groups.entry(group).or_default().extend(others);
    }
    groups
}

fn assert_no_cycle(graph: &Graph) {
    assert!(graph.values().any(|imported| !imported.is_empty()), "no import was found");
    let mut cleared = BTreeSet::new();
    for module in graph.keys() {
        visit(graph, module, &mut Vec::new(), &mut cleared);
    }
}

/// Each module of `trail` imports the next, and no cycle can be reached from one in `cleared`.
fn visit<'a>(
    graph: &'a Graph,
    module: &'a Module,
    trail: &mut Vec<&'a Module>,
    cleared: &mut BTreeSet<&'a Module>,
) {
    if cleared.contains(module) {
        return;
    }
    if let Some(start) = trail.iter().position(|earlier| *earlier == module) {
        let name = |module: &&Module| if module.is_empty() { "crate".to_owned() } else { module.join("::") };
        let cycle: Vec<_> = trail[start..].iter().chain([&module]).map(name).collect();
        panic!("these import each other: {}", cycle.join(" -> "));
    }
    trail.push(module);
    for imported in graph.get(module).into_iter().flatten() {
        visit(graph, imported, trail, cleared);
    }
    trail.pop();
    cleared.insert(module);
}
