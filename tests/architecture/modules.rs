//! A crate's modules, with the names that each defines, imports and mentions.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{Item, ItemMod, UseTree, Visibility};

/// `["db", "pool"]` for `db::pool`.
pub type Segments = Vec<String>;

#[derive(Default)]
pub struct Module {
    /// From the crate's source directory.
    pub file: String,
    pub defines: Vec<String>,
    /// Each name that a `use` brings in, or `*`, with its path.
    pub imports: Vec<(String, Segments)>,
    /// The paths in its code, and in any `use` that is no re-export.
    pub mentions: Vec<Segments>,
    children: Vec<ItemMod>,
}

pub fn load(source: &Path) -> BTreeMap<Segments, Module> {
    let parse = |file: &str| {
        let code = fs::read_to_string(source.join(file)).ok()?;
        Some((file.to_owned(), syn::parse_file(&code).unwrap().items))
    };
    let mut modules = BTreeMap::new();
    let mut pending = vec![(Segments::new(), parse("lib.rs").expect("a library"))];
    while let Some((path, (file, items))) = pending.pop() {
        let mut module = Module {
            file,
            ..Module::default()
        };
        for item in &items {
            module.defines.extend(defined_name(item));
            module.visit_item(item);
        }
        for child in module
            .children
            .drain(..)
            .filter(|child| !is_for_tests(child))
        {
            let path = [&path[..], &[child.ident.to_string()]].concat();
            let content = match child.content {
                Some((_, items)) => Some((module.file.clone(), items)),
                None => places(&module.file, &child).iter().find_map(|it| parse(it)),
            };
            pending.push((path, content.expect("the module's file")));
        }
        modules.insert(path, module);
    }
    modules
}

/// The files that may hold a module which the file `parent` declares.
fn places(parent: &str, child: &ItemMod) -> Vec<String> {
    let directory = ["lib.rs", "mod.rs"]
        .iter()
        .find_map(|it| parent.strip_suffix(it));
    let directory = directory.map_or_else(|| parent.replace(".rs", "/"), str::to_owned);
    if let Some(given) = child.attrs.iter().find(|it| it.path().is_ident("path")) {
        let given = &given.meta.require_name_value().unwrap().value;
        return vec![directory + given.to_token_stream().to_string().trim_matches('"')];
    }
    let stem = format!("{directory}{}", child.ident);
    vec![format!("{stem}.rs"), format!("{stem}/mod.rs")]
}

fn is_for_tests(module: &ItemMod) -> bool {
    let mut attributes = module.attrs.iter();
    attributes.any(|it| it.meta.to_token_stream().to_string() == "cfg (test)")
}

fn defined_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

impl Module {
    fn import(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        let import = match tree {
            UseTree::Path(path) => return self.import(&with(&path.ident), &path.tree),
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.import(prefix, tree));
            }
            UseTree::Name(name) if name.ident == "self" => {
                (prefix[prefix.len() - 1].clone(), prefix.to_vec())
            }
            UseTree::Name(name) => (name.ident.to_string(), with(&name.ident)),
            UseTree::Rename(name) => (name.rename.to_string(), with(&name.ident)),
            UseTree::Glob(_) => ("*".to_owned(), prefix.to_vec()),
        };
        self.imports.push(import);
    }

    /// A macro's input has no grammar, so any names with `::` between them count as a path.
    fn mention_paths_in(&mut self, tokens: TokenStream) {
        let mut colons = 0;
        for token in tokens {
            match &token {
                TokenTree::Group(group) => self.mention_paths_in(group.stream()),
                TokenTree::Ident(name) => match self.mentions.last_mut() {
                    Some(path) if colons == 2 => path.push(name.to_string()),
                    _ => self.mentions.push(vec![name.to_string()]),
                },
                _ => {}
            }
            let is_colon = matches!(token, TokenTree::Punct(it) if it.as_char() == ':');
            colons = if is_colon { colons + 1 } else { 0 };
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, child: &ItemMod) {
        self.children.push(child.clone());
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let known = self.imports.len();
        self.import(&[], &item.tree);
        if matches!(item.vis, Visibility::Inherited) {
            let paths = self.imports[known..].iter().map(|(_, path)| path.clone());
            self.mentions.extend(paths);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let names = path.segments.iter().map(|it| it.ident.to_string());
        self.mentions.push(names.collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.mention_paths_in(call.tokens.clone());
    }
}
