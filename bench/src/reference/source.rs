//! Reads from the workspace's source each type that serde reads or writes, with its doc comments.

use heck::{ToKebabCase, ToSnakeCase};
use std::fs;
use std::path::{Path, PathBuf};
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Expr, Fields, Ident, Item, Lit, Token, UseTree};

/// Each package's name in paths, and its source.
const PACKAGES: [(&str, &str); 6] = [
    ("spillway", "src"),
    ("reinjector", "reinjector/src"),
    ("forwarder", "spill-node/forwarder/src"),
    ("spill_node", "spill-node/src"),
    ("spill_lab", "testbed/src"),
    ("spill_bench", "bench/src"),
];
/// The lab's macros that list a type's keys, each with that type.
const MACROS: [(&str, &str); 3] =
    [("settings", "Overrides"), ("figures", "Figures"), ("counters", "Counters")];
/// The types that serialise themselves as another type.
pub(super) const WRITTEN_AS: [(&str, &str); 1] = [("Flows", "Vec<FlowSummary>")];

#[derive(Default)]
pub(super) struct Types {
    pub all: Vec<Type>,
    /// Each file, a name that it imports, and the first segment of that name's path.
    imports: Vec<(PathBuf, String, String)>,
}

#[derive(Default)]
pub(super) struct Type {
    pub name: String,
    pub file: PathBuf,
    pub doc: String,
    /// For an enum, the keys of all its variants.
    pub keys: Vec<Key>,
    /// The values of an enum that is written as a word, each with its doc comment.
    pub values: Vec<(String, String)>,
}

#[derive(Default)]
pub(super) struct Key {
    /// It is empty if the keys of its type stand in its place.
    pub name: String,
    pub doc: String,
    pub of_type: Option<syn::Type>,
    pub default: Option<Expr>,
}

/// The files under `directory` that have this extension, in order.
pub(super) fn files(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(directory).sort_by_file_name().into_iter();
    let paths = entries.map(|entry| entry.unwrap().into_path());
    paths.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}

impl Types {
    pub fn read(root: &Path) -> Self {
        let mut types = Self::default();
        for path in PACKAGES.iter().flat_map(|(_, source)| files(&root.join(source), "rs")) {
            let file = path.strip_prefix(root).unwrap();
            for item in syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap().items {
                match item {
                    Item::Use(import) => types.import(file, &import.tree, None),
                    Item::Macro(_) if !file.starts_with("testbed") => {}
                    _ => {
                        types.all.extend(Type::of(item).map(|it| Type { file: file.into(), ..it }))
                    }
                }
            }
        }
        types
    }

    fn import(&mut self, file: &Path, tree: &UseTree, first: Option<&Ident>) {
        match (tree, first) {
            (UseTree::Path(path), _) => self.import(file, &path.tree, first.or(Some(&path.ident))),
            (UseTree::Group(group), _) => {
                group.items.iter().for_each(|it| self.import(file, it, first))
            }
            (UseTree::Name(name), Some(first)) => {
                self.imports.push((file.into(), name.ident.to_string(), first.to_string()));
            }
            _ => {}
        }
    }

    /// The type that `path` names in `file`: the nearest of that name in the package that it is from.
    pub fn resolve(&self, file: &Path, path: &syn::Path) -> Option<&Type> {
        let (first, name) = (path.segments.first()?, &path.segments.last()?.ident);
        let import = self.imports.iter().find(|it| it.0 == file && first.ident == it.1);
        let first = import.map_or(first.ident.to_string(), |it| it.2.clone());
        let own = PACKAGES.iter().find(|it| file.starts_with(it.1));
        let (_, source) = PACKAGES.iter().find(|it| it.0 == first).or(own)?;
        let nearness = |it: &&Type| file.iter().zip(&it.file).take_while(|(a, b)| a == b).count();
        let named = self.all.iter().filter(|it| *name == it.name && it.file.starts_with(source));
        named.max_by_key(nearness)
    }
}

impl Type {
    fn of(item: Item) -> Option<Self> {
        let (name, attributes, keys, values) = match item {
            Item::Struct(it) => (it.ident, it.attrs, keys(it.fields), Vec::new()),
            Item::Enum(it) => {
                let value = |variant: &syn::Variant| {
                    let name = variant.ident.to_string();
                    let name = match serde(&it.attrs, "rename_all").as_deref() {
                        Some("kebab-case") => name.to_kebab_case(),
                        Some("snake_case") => name.to_snake_case(),
                        Some("lowercase") => name.to_lowercase(),
                        _ => name,
                    };
                    (serde(&variant.attrs, "rename").unwrap_or(name), doc(&variant.attrs))
                };
                let is_word = it.variants.iter().all(|variant| variant.fields.is_empty());
                let values = it.variants.iter().filter(|_| is_word).map(value).collect();
                let keys = it.variants.into_iter().flat_map(|it| keys(it.fields)).collect();
                (it.ident, it.attrs, keys, values)
            }
            Item::Macro(it) => {
                let (_, name) = MACROS.iter().find(|known| it.mac.path.is_ident(known.0))?;
                let keys = listed_keys.parse2(it.mac.tokens).unwrap();
                return Some(Self { name: name.to_string(), keys, ..Self::default() });
            }
            _ => return None,
        };
        let derives = attributes.iter().filter_map(|it| it.meta.require_list().ok());
        let mut derives = derives.filter(|it| it.path.is_ident("derive"));
        derives.any(|it| it.tokens.to_string().to_lowercase().contains("serialize")).then(|| Self {
            name: name.to_string(),
            doc: doc(&attributes),
            keys,
            values,
            ..Self::default()
        })
    }
}

fn keys(fields: Fields) -> Vec<Key> {
    let key = |field: syn::Field| {
        let name = serde(&field.attrs, "rename").or(field.ident.map(|it| it.to_string()));
        let name = name.filter(|_| serde(&field.attrs, "flatten").is_none()).unwrap_or_default();
        Key { name, doc: doc(&field.attrs), of_type: Some(field.ty), default: None }
    };
    let is_kept = |field: &syn::Field| serde(&field.attrs, "skip").is_none();
    fields.into_iter().filter(is_kept).map(key).collect()
}

/// Reads a macro's entries: `key: Type = default`, or bare keys in groups like `label: a, b;`.
fn listed_keys(input: ParseStream<'_>) -> syn::Result<Vec<Key>> {
    let mut keys = Vec::new();
    while !input.is_empty() {
        let doc = doc(&input.call(Attribute::parse_outer)?);
        let mut key = Key { name: input.parse::<Ident>()?.to_string(), doc, ..Key::default() };
        if input.parse::<Option<Token![:]>>()?.is_some() {
            let ahead = input.fork();
            if ahead.parse::<syn::Type>().is_err() || !ahead.peek(Token![=]) {
                continue;
            }
            key.of_type = Some(input.parse()?);
            input.parse::<Token![=]>()?;
            key.default = Some(input.parse()?);
        }
        keys.push(key);
        input.parse::<Option<Token![,]>>()?;
        input.parse::<Option<Token![;]>>()?;
    }
    Ok(keys)
}

/// The value of `#[serde(option = "value")]`, which is empty for `#[serde(option)]`.
fn serde(attributes: &[Attribute], option: &str) -> Option<String> {
    let mut found = None;
    for attribute in attributes.iter().filter(|it| it.path().is_ident("serde")) {
        let read = attribute.parse_nested_meta(|meta| {
            let value = meta.value().and_then(|it| it.parse::<syn::LitStr>()).map(|it| it.value());
            found = found.take().or(meta.path.is_ident(option).then(|| value.unwrap_or_default()));
            Ok(())
        });
        read.unwrap();
    }
    found
}

/// The first paragraph of a doc comment, on one line. Later paragraphs are for maintainers.
fn doc(attributes: &[Attribute]) -> String {
    let line = |attribute: &Attribute| match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(line), .. }) => Some(line.value().trim().to_owned()),
        _ => None,
    };
    let lines = attributes.iter().filter_map(line).take_while(|it| !it.is_empty());
    Vec::from_iter(lines).join(" ")
}
