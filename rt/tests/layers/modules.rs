//! The layers inside `rt`.
//!
//! The check reads Rust's tokens, so it skips comments, and sees into macros and into code under any `cfg`. A path can
//! leave its top-level module only by way of `crate` or `super`, so it follows every path that starts with one of
//! those. It rejects the constructs that would hide such a path from it.

use std::collections::{HashMap, HashSet};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The top-level modules, lowest first. Those in one row must not use each other.
const LAYERS: &[&[&str]] = &[
    &["base"],
    &["runtime"],
    &["object"],
    &["pt2pt"],
    &["coll"],
    &["comm"],
    &["rma", "io", "dpm", "ft"],
    &["tools"],
    &["init"],
];

fn height(layer: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&layer))
}

type Path = Vec<String>;

/// What a piece of source does that concerns the layers.
enum Fact {
    /// It names a path, which is given from the crate's root. A glob is a last segment of `*`.
    Uses(Path),
    /// The crate's root imports a path under a name.
    Reexports(String, Path),
    /// It puts a macro in the crate's root.
    ExportsMacro(String),
    DefinesType(String),
    /// It gives a type methods, which any user of the type can call with no import.
    AddsMethods(String),
    /// It has a top-level module.
    Layer(String),
    /// It has a construct that the check cannot see through.
    Hides(&'static str),
}

struct Finding {
    /// The file and the line.
    place: String,
    /// The top-level module, or nothing in the crate's root.
    layer: String,
    fact: Fact,
}

/// The text of a word or of one punctuation mark, and otherwise nothing.
fn text(tokens: &[TokenTree], at: usize) -> String {
    match tokens.get(at) {
        Some(TokenTree::Ident(word)) => word.to_string().trim_start_matches("r#").to_owned(),
        Some(TokenTree::Punct(mark)) => mark.to_string(),
        _ => String::new(),
    }
}

/// The contents of the braces at `at`.
fn braces(tokens: &[TokenTree], at: usize) -> Option<Vec<TokenTree>> {
    match tokens.get(at)? {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
            Some(Vec::from_iter(group.stream()))
        }
        _ => None,
    }
}

fn is_separator(tokens: &[TokenTree], at: usize) -> bool {
    text(tokens, at) == ":" && text(tokens, at + 1) == ":"
}

/// Reads the path or `use` tree at `*at`. Returns each path in it, with the name that `use` would give it.
fn read_paths(tokens: &[TokenTree], at: &mut usize, mut path: Path) -> Vec<(Path, String)> {
    loop {
        if let Some(list) = braces(tokens, *at) {
            *at += 1;
            let items = list.split(|token| token.to_string() == ",").filter(|item| !item.is_empty());
            return items.flat_map(|item| read_paths(item, &mut 0, path.clone())).collect();
        }
        path.push(text(tokens, *at));
        *at += 1;
        if !is_separator(tokens, *at) {
            let name = text(tokens, if text(tokens, *at) == "as" { *at + 1 } else { *at - 1 });
            return vec![(path, name)];
        }
        *at += 2;
    }
}

/// `path` from the crate's root, if it is written in `module` and starts with `crate`, `super` or `self`.
fn resolve(module: &[String], path: &[String]) -> Option<Path> {
    let mut resolved = module.to_vec();
    for segment in path {
        match segment.as_str() {
            "crate" => resolved.clear(),
            "super" => drop(resolved.pop()),
            "self" => {}
            _ => resolved.push(segment.clone()),
        }
    }
    ["crate", "super", "self"].contains(&path[0].as_str()).then_some(resolved)
}

/// The type whose methods the `impl` at `at` defines. There is none if it implements a trait, or is a type itself.
fn inherent_type(tokens: &[TokenTree], at: usize) -> Option<String> {
    let follows_item =
        at == 0 || matches!(tokens[at - 1], TokenTree::Group(_)) || text(tokens, at - 1) == ";";
    let end = (at..tokens.len()).find(|&end| braces(tokens, end).is_some()).filter(|_| follows_item)?;
    let (mut depth, mut name) = (0, None);
    for index in at + 1..end {
        match text(tokens, index).as_str() {
            "<" => depth += 1,
            ">" if text(tokens, index - 1) != "-" => depth -= 1,
            "for" | "$" if depth == 0 => return None,
            "where" => break,
            word if depth == 0 => name = Some(word.to_owned()),
            _ => {}
        }
    }
    name
}

/// Collects the findings in the tokens of one module.
fn scan(file: &str, module: &[String], tokens: &[TokenTree], findings: &mut Vec<Finding>) {
    let (mut at, mut exports_macro) = (0, false);
    while at < tokens.len() {
        let (start, word, next) = (at, text(tokens, at), text(tokens, at + 1));
        let mut facts = Vec::new();
        at += 1;
        match (word.as_str(), &tokens[start]) {
            ("use", _) if next != "<" => {
                for (path, name) in read_paths(tokens, &mut at, Vec::new()) {
                    let resolved = resolve(module, &path);
                    if module.is_empty() {
                        facts.push(Fact::Reexports(name, resolved.unwrap_or(path)));
                    } else {
                        facts.extend(resolved.map(Fact::Uses));
                    }
                }
            }
            ("crate" | "super" | "self", _) if is_separator(tokens, at) => {
                at = start;
                let paths = read_paths(tokens, &mut at, Vec::new());
                facts.extend(paths.iter().filter_map(|(path, _)| resolve(module, path)).map(Fact::Uses));
            }
            ("mod", _) => {
                facts.extend(module.is_empty().then(|| Fact::Layer(next.clone())));
                if let Some(body) = braces(tokens, at + 1) {
                    scan(file, &[module, &[next]].concat(), &body, findings);
                    at += 2;
                }
            }
            ("struct" | "enum" | "union" | "trait", _) => facts.push(Fact::DefinesType(next)),
            ("impl", _) => facts.extend(inherent_type(tokens, start).map(Fact::AddsMethods)),
            ("macro_rules", _) if std::mem::take(&mut exports_macro) => {
                facts.push(Fact::ExportsMacro(text(tokens, at + 1)));
            }
            ("extern", _) if next == "crate" => facts.push(Fact::Hides("extern crate")),
            ("include", _) if next == "!" => facts.push(Fact::Hides("include!")),
            (_, TokenTree::Group(group)) => {
                let inner = Vec::from_iter(group.stream());
                if start > 0 && text(tokens, start - 1) == "#" {
                    let has = |word| (0..inner.len()).any(|index| text(&inner, index) == word);
                    exports_macro |= has("macro_export");
                    facts.extend(has("macro_use").then_some(Fact::Hides("#[macro_use]")));
                    facts.extend((text(&inner, 0) == "path").then_some(Fact::Hides("#[path]")));
                }
                scan(file, module, &inner, findings);
            }
            // Some attributes take a path as a string, such as `#[serde(with = "crate::io::mode")]`.
            (_, TokenTree::Literal(literal)) => {
                let path =
                    Vec::from_iter(literal.to_string().trim_matches('"').split("::").map(String::from));
                facts.extend(resolve(module, &path).filter(|_| path.len() > 1).map(Fact::Uses));
            }
            _ => {}
        }
        findings.extend(facts.into_iter().map(|fact| Finding {
            place: format!("{file}:{}", tokens[start].span().start().line),
            layer: module.first().cloned().unwrap_or_default(),
            fact,
        }));
    }
}

/// What breaks the layers in a crate's files, each given by its path under `src` and its text.
pub fn violations(sources: &[(String, String)]) -> Vec<String> {
    let mut findings = Vec::new();
    for (file, source) in sources {
        let name = file.trim_end_matches(".rs").trim_end_matches("/mod");
        let module = Vec::from_iter(name.split('/').filter(|_| name != "lib").map(String::from));
        let tokens = source.parse::<TokenStream>().unwrap_or_else(|error| panic!("{file}: {error}"));
        scan(file, &module, &Vec::from_iter(tokens), &mut findings);
    }

    // A re-export or a macro in the crate's root belongs to the layer that it comes from.
    let (mut root_names, mut types) = (HashMap::new(), HashSet::new());
    for Finding { layer, fact, .. } in &findings {
        match fact {
            Fact::Reexports(name, path) => drop(root_names.insert(name, &path[0])),
            Fact::ExportsMacro(name) => drop(root_names.insert(name, layer)),
            Fact::DefinesType(name) => drop(types.insert((layer, name))),
            _ => {}
        }
    }

    let judge = |layer: &String, fact: &Fact| match fact {
        Fact::Uses(path) if path.is_empty() || path[0] == "*" => {
            Some("imports the whole of the crate's root".into())
        }
        Fact::Uses(path) => {
            let used = root_names.get(&path[0]).copied().unwrap_or(&path[0]);
            let path = path.join("::");
            match height(used) {
                None => Some(format!("uses {path}, which is in no layer")),
                below if used == layer || below < height(layer) => None,
                _ => Some(format!("uses {path}, but {used} is not below {layer}")),
            }
        }
        Fact::Reexports(name, _) if name == "*" => Some("a glob in the crate's root hides imports".into()),
        Fact::AddsMethods(name) if !types.contains(&(layer, name)) => {
            Some(format!("gives methods to {name}, a type of another layer"))
        }
        Fact::Layer(name) if height(name).is_none() => Some(format!("the module {name} has no layer")),
        Fact::Hides(construct) => Some(format!("{construct} hides imports")),
        _ => None,
    };
    let describe =
        |Finding { place, layer, fact }: &Finding| Some(format!("{place}: {}", judge(layer, fact)?));
    let mut found = Vec::from_iter(findings.iter().filter_map(describe));
    found.sort();
    found
}

#[cfg(test)]
mod tests {
    /// The violations in a crate that has `source` in `file`, beside a root and a top layer.
    fn check(file: &str, source: &str) -> Vec<String> {
        let root = "pub mod base; pub use base::error::{Error}; pub use self::init::world as start;";
        let init = "#[macro_export] macro_rules! run { () => { $crate::base::run() } }";
        let sources = [("lib.rs", root), ("init/mod.rs", init), (file, source)];
        super::violations(&sources.map(|(file, source)| (file.into(), source.into())))
    }

    #[track_caller]
    fn assert_caught(file: &str, source: &str, message: &str) {
        assert_eq!(check(file, source), [format!("{file}:1: {message}")], "{source}");
    }

    #[test]
    fn legal_code_passes() {
        let source = r#"
            //! See [`crate::init::world`].
            use super::{super::base::{self, lock::*}, Comm};
            use crate::{Error, coll::Call, comm::split};
            use std::io::{self, Write};
            pub(crate) struct Split<F>(F);
            impl<F: Fn() -> u8> Split<F> where F: for<'a> Send {
                pub(super) fn f(self, init: impl Write) -> impl Sized + use<F> { self::io::sink("init::") }
            }
            impl std::fmt::Debug for crate::coll::Call {}
            mod tests { use super::super::*; }
        "#;
        assert_eq!(check("comm/split.rs", source), [""; 0]);
        assert_eq!(check("ft/mod.rs", "use crate::comm::Comm;"), [""; 0]);
    }

    #[test]
    fn every_way_to_write_an_upward_path_is_caught() {
        for source in [
            "use crate::tools::f;",
            "pub use crate::tools::f as g;",
            "use crate::{base::lock, tools::{f}};",
            "use {std::fmt, crate::tools::f};",
            "use super::super::tools::f;",
            "use super::{super::tools::f};",
            "use self::super::super::tools::f;",
            "fn g() { crate::tools::f(); }",
            "fn g() { crate :: r#tools :: f(); }",
            "fn g(x: Vec<<u8 as crate::tools::f>::T>) {}",
            "fn g() { assert!(super::super::tools::f()); }",
            "macro_rules! m { () => { $crate::tools::f() } }",
            "#[cfg(test)] mod tests { use super::super::super::tools::f; }",
            "#[cfg(any())] fn g() { use crate::tools::f; }",
            r#"struct S(#[serde(with = "crate::tools::f")] u8);"#,
        ] {
            assert_caught("comm/split.rs", source, "uses tools::f, but tools is not below comm");
        }
        assert_caught("comm/mod.rs", "use super::tools::*;", "uses tools::*, but tools is not below comm");
        assert_caught("rma/server/tests.rs", "use crate::init;", "uses init, but init is not below rma");
    }

    #[test]
    fn a_sideways_path_is_caught() {
        for (from, to) in [("io", "rma"), ("rma", "dpm"), ("dpm", "ft"), ("ft", "io")] {
            let message = format!("uses {to}::X, but {to} is not below {from}");
            assert_caught(&format!("{from}/a.rs"), &format!("use crate::{to}::X;"), &message);
        }
    }

    #[test]
    fn a_name_in_the_root_counts_as_the_layer_that_it_comes_from() {
        assert_caught("io/a.rs", "use crate::start;", "uses start, but init is not below io");
        assert_caught("io/a.rs", "fn f() { crate::run!() }", "uses run, but init is not below io");
        assert_caught("io/a.rs", "use crate::helper;", "uses helper, which is in no layer");
    }

    #[test]
    fn methods_on_a_lower_layers_type_are_caught() {
        for source in ["impl Comm { fn f() {} }", "use a::b; impl<T: Into<u8>> crate::comm::Comm<T> {}"] {
            assert_caught("io/a.rs", source, "gives methods to Comm, a type of another layer");
        }
    }

    #[test]
    fn a_module_with_no_layer_is_caught() {
        assert_caught("lib.rs", "mod util;", "the module util has no layer");
        assert_caught("lib.rs", "mod util { fn f() {} }", "the module util has no layer");
    }

    #[test]
    fn ways_to_hide_a_path_are_caught() {
        for source in ["use crate::*;", "use crate as root;", "use crate::{self as root};", "use super::*;"] {
            assert_caught("io/mod.rs", source, "imports the whole of the crate's root");
        }
        assert_caught("lib.rs", "pub use init::*;", "a glob in the crate's root hides imports");
        assert_caught("lib.rs", "extern crate self as rt;", "extern crate hides imports");
        assert_caught("lib.rs", "#[macro_use] mod init;", "#[macro_use] hides imports");
        assert_caught("io/mod.rs", r#"#[path = "../rma/mod.rs"] mod a;"#, "#[path] hides imports");
        assert_caught("io/mod.rs", r#"include!("../rma/mod.rs");"#, "include! hides imports");
    }
}
