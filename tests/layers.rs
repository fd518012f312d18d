//! The source's structure: imports point only downward, and no files import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use syn::visit::{self, Visit};

/// The layers of `server/src`, from the top. `docs/architecture.md` explains them.
const LAYERS: [&str; 16] = [
    "testing", "server", "process", "web", "task", "service", "worker", "shared", "executor",
    "listen", "codec", "conn", "net", "saved", "observe", "sys",
];

/// A path from the crate's root, such as `["conn", "table"]`.
type Name = Vec<String>;
/// For each file's module, the modules of the files that it uses.
type Imports = BTreeMap<Name, BTreeSet<Name>>;

/// What one file mentions, outside of its tests.
#[derive(Default)]
struct Mentions {
    module: Name,
    /// How many inline modules deep the visit is.
    depth: usize,
    paths: Vec<Name>,
    reexports: BTreeMap<String, Name>,
}

impl Mentions {
    fn absolute(&self, path: &[String]) -> Name {
        let supers = path.iter().take_while(|part| *part == "super").count();
        let kept = self
            .module
            .len()
            .saturating_sub(supers.saturating_sub(self.depth));
        match path[0].as_str() {
            "crate" => path[1..].into(),
            "self" => [&self.module, &path[1..]].concat(),
            _ => [&self.module[..kept], &path[supers..]].concat(),
        }
    }

    fn add_use(&mut self, prefix: &[String], tree: &syn::UseTree, is_reexport: bool) {
        let with = |ident: &syn::Ident| [prefix, &[ident.to_string()]].concat();
        let (name, path) = match tree {
            syn::UseTree::Path(path) => {
                return self.add_use(&with(&path.ident), &path.tree, is_reexport);
            }
            syn::UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.add_use(prefix, tree, is_reexport));
            }
            syn::UseTree::Name(name) => (name.ident.to_string(), with(&name.ident)),
            syn::UseTree::Rename(name) => (name.rename.to_string(), with(&name.ident)),
            syn::UseTree::Glob(_) => ("*".into(), prefix.into()),
        };
        match is_reexport {
            true => _ = self.reexports.insert(name, self.absolute(&path)),
            false => self.paths.push(self.absolute(&path)),
        }
    }
}

impl Visit<'_> for Mentions {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.ident != "tests" {
            self.depth += 1;
            visit::visit_item_mod(self, module);
            self.depth -= 1;
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(
            &[],
            &item.tree,
            !matches!(item.vis, syn::Visibility::Inherited),
        );
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let parts = Vec::from_iter(path.segments.iter().map(|part| part.ident.to_string()));
        if parts.len() > 1 {
            self.paths.push(self.absolute(&parts));
        }
        visit::visit_path(self, path);
    }
}

fn read_folder(folder: &Path, module: &[String], files: &mut Vec<(Name, String)>) {
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let name = match stem {
            "tests" => continue,
            "mod" | "lib" => module.into(),
            _ => [module, &[stem.into()]].concat(),
        };
        match path.is_dir() {
            true => read_folder(&path, &name, files),
            false => files.push((name, fs::read_to_string(path).unwrap())),
        }
    }
}

fn imports(files: Vec<(Name, String)>) -> Imports {
    let parse = |(module, text): (Name, String)| {
        let mut mentions = Mentions {
            module: module.clone(),
            ..Mentions::default()
        };
        mentions.visit_file(&syn::parse_file(&text).unwrap());
        (module, mentions)
    };
    let files: BTreeMap<_, _> = files.into_iter().map(parse).collect();
    let used = |(module, mentions): (&Name, &Mentions)| {
        let others = mentions
            .paths
            .iter()
            .map(|path| defining_file(path, &files));
        (
            module.clone(),
            others.filter(|other| other != module).collect(),
        )
    };
    files.iter().map(used).collect()
}

/// Follows re-exports to the file that has the item.
fn defining_file(path: &[String], files: &BTreeMap<Name, Mentions>) -> Name {
    let len = (0..=path.len())
        .rfind(|&len| files.contains_key(&path[..len]))
        .unwrap();
    let reexport = path
        .get(len)
        .and_then(|item| files[&path[..len]].reexports.get(item));
    match reexport.filter(|&target| target != &path[..=len]) {
        Some(target) => defining_file(target, files),
        None => path[..len].into(),
    }
}

fn imports_of(package: &str) -> Imports {
    let (root, mut files) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), Vec::new());
    read_folder(&root.join(package).join("src"), &[], &mut files);
    imports(files)
}

fn upward(imports: &Imports) -> Vec<String> {
    let depth = |module: &Name| match module.first().map(String::as_str) {
        None => 0,
        Some("error") => usize::MAX,
        Some(top) => {
            1 + LAYERS
                .iter()
                .position(|layer| *layer == top)
                .expect("a folder is not in LAYERS")
        }
    };
    let pairs = imports
        .iter()
        .flat_map(|(from, used)| used.iter().map(move |to| (from, to)));
    let upward = pairs.filter(|(from, to)| depth(to) < depth(from));
    upward
        .map(|(from, to)| format!("{} uses {}", from.join("::"), to.join("::")))
        .collect()
}

/// The files on circles. They are what is left after taking away, again and again, each file that
/// uses none of the rest or that none of the rest uses.
fn on_circles(mut imports: Imports) -> Vec<String> {
    loop {
        let before = imports.clone();
        imports.retain(|module, used| {
            used.iter().any(|other| before.contains_key(other))
                && before.values().any(|used| used.contains(module))
        });
        if imports.len() == before.len() {
            return imports.keys().map(|module| module.join("::")).collect();
        }
    }
}

#[test]
fn no_import_in_the_server_points_upward() {
    assert_eq!(upward(&imports_of("server")), [""; 0]);
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    for package in ["server", "config"] {
        assert_eq!(on_circles(imports_of(package)), [""; 0], "in {package}");
    }
}

#[test]
fn an_upward_import_and_a_circle_are_found_behind_a_reexport() {
    let files = [
        ("", "pub use worker::Turn;"),
        ("worker", "mod turn; pub use turn::Turn;"),
        ("worker turn", "use crate::conn::table::{self, Table};"),
        ("conn", "pub mod table;"),
        ("conn table", "fn end(_: crate::Turn) {}"),
    ];
    let file = |(module, text): (&str, &str)| {
        (
            module.split_whitespace().map(Into::into).collect(),
            text.into(),
        )
    };
    let imports = imports(files.map(file).into());
    assert_eq!(upward(&imports), ["conn::table uses worker::turn"]);
    assert_eq!(on_circles(imports), ["conn::table", "worker::turn"]);
}
