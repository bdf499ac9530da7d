//! The modules of a crate depend one way. A module and those inside it may use each other freely.

use std::collections::{BTreeMap, BTreeSet};

use crate::sources::{self, Modules, Name, paths};

/// For each module, those beside it that it uses. What the modules inside it use counts as its own.
type Uses = BTreeMap<Name, BTreeSet<Name>>;

/// The module that defines what `path` names in the module `from`, or `None` if it is in another crate.
fn resolve(modules: &Modules, from: &[String], path: &[String]) -> Option<Name> {
    let child = |module: &[String], name: &String| [module, std::slice::from_ref(name)].concat();
    let is_local =
        ["crate", "self", "super"].contains(&&*path[0]) || modules.contains_key(&child(from, &path[0]));
    if !is_local {
        return None;
    }
    let mut module = from.to_vec();
    for part in path {
        match &**part {
            "crate" => module.clear(),
            "super" => _ = module.pop(),
            "self" => {}
            _ if modules.contains_key(&child(&module, part)) => module.push(part.clone()),
            // The module may only pass the item on.
            _ => {
                return match imports(&modules[&module]).into_iter().find(|import| import.last() == Some(part))
                {
                    Some(import) if (&module[..], &import[..]) != (from, path) => {
                        resolve(modules, &module, &import)
                    }
                    _ => Some(module),
                };
            }
        }
    }
    Some(module)
}

/// The paths in the `use` items at the top level of `code`.
fn imports(code: &str) -> Vec<Name> {
    let starts_item =
        |line: &str| line.starts_with("use ") || line.starts_with("pub") && line.contains(" use ");
    code.split(';').filter(|item| item.lines().any(starts_item)).flat_map(paths).collect()
}

fn uses(modules: &Modules) -> Uses {
    let mut uses = Uses::new();
    for (user, code) in modules {
        for used in paths(code).iter().filter_map(|path| resolve(modules, user, path)) {
            let common = user.iter().zip(&used).take_while(|(ours, theirs)| ours == theirs).count();
            if common < user.len().min(used.len()) {
                uses.entry(user[..=common].into()).or_default().insert(used[..=common].into());
            }
        }
    }
    uses
}

fn reaches(uses: &Uses, from: &Name, to: &Name) -> bool {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![from]);
    while let Some(module) = pending.pop() {
        if seen.insert(module) {
            pending.extend(uses.get(module).into_iter().flatten());
        }
    }
    seen.contains(to)
}

/// Each use that is part of a cycle.
fn cycles(modules: &Modules) -> Vec<String> {
    let uses = uses(modules);
    let all = uses.iter().flat_map(|(user, used)| used.iter().map(move |used| (user, used)));
    let in_cycles = all.filter(|(user, used)| reaches(&uses, used, user));
    in_cycles.map(|(user, used)| format!("{} uses {}", user.join("::"), used.join("::"))).collect()
}

#[test]
fn no_modules_form_a_cycle() {
    let packages = ["apps/server", "llm/engine", "llm/models", "llm/runtime"];
    let found = packages.map(|package| (package, cycles(&sources::modules(package))));
    assert!(found.iter().all(|(_, cycles)| cycles.is_empty()), "{found:#?}");
}

#[test]
fn a_cycle_is_found_through_a_child_and_a_reexport() {
    let with = |last: &str| {
        let sources = [
            ("", "mod a;\nmod b;\npub use b::{\n    B,\n};\npub use other::Foreign;"),
            ("a", "mod inner;\npub use inner::A;"),
            ("a::inner", "use super::Parent;\nuse crate::{B, Foreign};"),
            ("b", last),
        ];
        let name = |name: &str| name.split_terminator("::").map(String::from).collect();
        cycles(&sources.into_iter().map(|(module, code)| (name(module), code.into())).collect())
    };
    assert_eq!(with("use crate::Foreign;"), [""; 0]);
    assert_eq!(with("fn f() { crate::a::A::new() }"), ["a uses b", "b uses a"]);
}
