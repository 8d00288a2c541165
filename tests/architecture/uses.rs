//! Which file uses which, going by where each name is defined. A method call names no file, and is not seen.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::modules::{self, Module, Segments};

pub struct Uses(BTreeMap<String, BTreeSet<String>>);

impl Uses {
    pub fn in_crate(source: &Path) -> Self {
        let names = Names(modules::load(source));
        let mut uses = BTreeMap::<_, BTreeSet<_>>::new();
        for (path, module) in &names.0 {
            let owners = module.mentions.iter().filter_map(|mention| {
                match names.resolve(path, mention, MOST_RE_EXPORTS)? {
                    Meaning::ItemOf(owner) => Some(names.0[&owner].file.clone()),
                    Meaning::Module(_) => None,
                }
            });
            let others = owners.filter(|file| *file != module.file);
            uses.entry(module.file.clone()).or_default().extend(others);
        }
        Self(uses)
    }

    /// One cycle, as `a.rs -> b.rs -> a.rs`.
    pub fn cycle(&self) -> Option<String> {
        let mut cleared = BTreeSet::new();
        let mut files = self.0.keys();
        files.find_map(|file| self.cycle_from(file, &[], &mut cleared))
    }

    fn cycle_from<'a>(
        &'a self,
        file: &'a str,
        trail: &[&str],
        cleared: &mut BTreeSet<&'a str>,
    ) -> Option<String> {
        let longer = [trail, &[file]].concat();
        if let Some(start) = trail.iter().position(|earlier| *earlier == file) {
            return Some(longer[start..].join(" -> "));
        }
        if !cleared.insert(file) {
            return None;
        }
        let mut used = self.0[file].iter();
        used.find_map(|next| self.cycle_from(next, &longer, cleared))
    }

    /// Each file outside `layers`, and each use of another top-level module that is in no earlier layer.
    pub fn breaches(&self, layers: &[&[&str]]) -> Vec<String> {
        let layer = |file| layers.iter().position(|it| it.contains(&top_module(file)));
        let strays = self.0.keys().filter(|file| layer(file).is_none());
        let mut breaches: Vec<_> = strays
            .map(|file| format!("{file} is in no layer"))
            .collect();
        for (file, used) in &self.0 {
            for other in used {
                if top_module(other) != top_module(file) && layer(other) >= layer(file) {
                    breaches.push(format!("{file} uses {other}"));
                }
            }
        }
        breaches
    }
}

fn top_module(file: &str) -> &str {
    file.split(['/', '.']).next().unwrap_or(file)
}

/// Ends the search where imports lead back to themselves, as in `use inventory;`.
const MOST_RE_EXPORTS: u8 = 8;

enum Meaning {
    Module(Segments),
    ItemOf(Segments),
}

struct Names(BTreeMap<Segments, Module>);

impl Names {
    /// What `path` means inside `module`. `None` for a local variable or another crate's item.
    fn resolve(&self, module: &[String], path: &[String], hops: u8) -> Option<Meaning> {
        let Some((name, rest)) = path.split_first() else {
            return Some(Meaning::Module(module.to_vec()));
        };
        let child = [module, std::slice::from_ref(name)].concat();
        let as_child = self
            .0
            .contains_key(&child)
            .then_some(Meaning::Module(child));
        let meaning = match name.as_str() {
            "crate" => Meaning::Module(Vec::new()),
            "self" => Meaning::Module(module.to_vec()),
            "super" => Meaning::Module(module.split_last()?.1.to_vec()),
            // A function may share its module's name.
            _ if rest.is_empty() => self.look_up(module, name, hops).or(as_child)?,
            _ => as_child.or_else(|| self.look_up(module, name, hops))?,
        };
        match meaning {
            Meaning::Module(inner) => self.resolve(&inner, rest, hops),
            item @ Meaning::ItemOf(_) => Some(item),
        }
    }

    fn look_up(&self, module: &[String], name: &str, hops: u8) -> Option<Meaning> {
        let Module {
            defines, imports, ..
        } = &self.0[module];
        if defines.iter().any(|defined| defined == name) {
            return Some(Meaning::ItemOf(module.to_vec()));
        }
        let hops = hops.checked_sub(1)?;
        imports
            .iter()
            .find_map(|(imported, path)| match imported.as_str() {
                "*" => self.resolve(module, &[&path[..], &[name.to_owned()]].concat(), hops),
                _ if imported == name => self.resolve(module, path, hops),
                _ => None,
            })
    }
}
