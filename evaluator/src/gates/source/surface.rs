//! A Python module's public names and parameters, and which of them a patch has removed.

use std::collections::{BTreeMap, BTreeSet};

use ruff_python_ast::statement_visitor::{StatementVisitor, walk_stmt};
use ruff_python_ast::{Expr, Parameters, Stmt, StmtClassDef};

/// How many removals a refusal lists.
const MOST_NAMED: usize = 20;
/// Bounds the search through base classes, which a module can make circular.
const MOST_BASES: usize = 64;

/// What a module or a class binds, in any branch.
#[derive(Default)]
struct Scope<'a> {
    names: BTreeMap<&'a str, Binding<'a>>,
    /// What `__all__` lists.
    exported: BTreeSet<&'a str>,
}

#[derive(Default)]
struct Binding<'a> {
    is_only_imported: bool,
    /// Those of all its definitions as a function. `None` if it is never defined as one.
    parameters: Option<BTreeSet<String>>,
    /// `None` if it is never defined as a class.
    members: Option<Scope<'a>>,
    bases: Vec<&'a str>,
}

impl<'a> Scope<'a> {
    fn of(body: &'a [Stmt]) -> Self {
        let mut scope = Self::default();
        scope.visit_body(body);
        scope
    }

    fn bind(&mut self, name: &'a str) -> &mut Binding<'a> {
        let binding = self.names.entry(name).or_default();
        binding.is_only_imported = false;
        binding
    }

    fn import(&mut self, name: &'a str) {
        self.names.entry(name).or_insert(Binding {
            is_only_imported: true,
            ..Binding::default()
        });
    }

    fn define_class(&mut self, class: &'a StmtClassDef) {
        let binding = self.bind(&class.name);
        let members = binding.members.get_or_insert_default();
        members.visit_body(&class.body);
        for base in class.bases().iter().filter_map(Expr::as_name_expr) {
            binding.bases.push(base.id.as_str());
        }
    }

    fn assign(&mut self, target: &'a Expr, value: Option<&'a Expr>) {
        match target {
            Expr::Name(name) if name.id == "__all__" => self
                .exported
                .extend(value.into_iter().flat_map(listed_strings)),
            Expr::Name(name) => _ = self.bind(name.id.as_str()),
            Expr::Tuple(targets) => targets.iter().for_each(|target| self.assign(target, None)),
            Expr::List(targets) => targets.iter().for_each(|target| self.assign(target, None)),
            _ => {}
        }
    }

    /// A member of one of this module's classes, or of a base that the module defines.
    fn member(&self, class: &str, name: &str) -> Option<&Binding<'a>> {
        let mut classes = vec![class];
        for next in 0..MOST_BASES {
            let Some(class) = self.names.get(*classes.get(next)?) else {
                continue;
            };
            let members = class.members.as_ref();
            if let Some(member) = members.and_then(|members| members.names.get(name)) {
                return Some(member);
            }
            classes.extend(class.bases.iter().take(MOST_BASES));
        }
        None
    }
}

impl<'a> StatementVisitor<'a> for Scope<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::FunctionDef(function) => {
                let binding = self.bind(&function.name);
                let parameters = binding.parameters.get_or_insert_default();
                parameters.extend(public_parameters(&function.parameters));
            }
            Stmt::ClassDef(class) => self.define_class(class),
            Stmt::Assign(assign) => {
                for target in &assign.targets {
                    self.assign(target, Some(&assign.value));
                }
            }
            Stmt::AnnAssign(assign) => self.assign(&assign.target, assign.value.as_deref()),
            Stmt::AugAssign(assign) => self.assign(&assign.target, Some(&assign.value)),
            Stmt::TypeAlias(alias) => self.assign(&alias.name, None),
            Stmt::Import(import) => {
                for alias in import.names.iter().filter_map(|name| name.asname.as_ref()) {
                    self.import(alias);
                }
            }
            Stmt::ImportFrom(import) => {
                for name in import.names.iter() {
                    let bound = name.asname.as_ref().unwrap_or(&name.name);
                    self.import(bound);
                }
            }
            Stmt::Delete(delete) => {
                for name in delete.targets.iter().filter_map(Expr::as_name_expr) {
                    self.names.remove(name.id.as_str());
                }
            }
            // What is bound under `if __name__ == "__main__"` cannot be imported.
            Stmt::If(branch) if is_main_check(&branch.test) => {}
            _ => walk_stmt(self, statement),
        }
    }
}

fn is_main_check(test: &Expr) -> bool {
    test.as_compare_expr()
        .and_then(|compare| compare.left.as_name_expr())
        .is_some_and(|name| name.id == "__name__")
}

/// The string literals in a list or a tuple.
fn listed_strings(list: &Expr) -> Vec<&str> {
    let items = match list {
        Expr::List(list) => &list.elts[..],
        Expr::Tuple(tuple) => &tuple.elts[..],
        _ => return Vec::new(),
    };
    items
        .iter()
        .filter_map(|item| Some(item.as_string_literal_expr()?.value.to_str()))
        .collect()
}

/// A caller cannot name a positional-only parameter, so that one goes by its position, as `#1`.
fn public_parameters(parameters: &Parameters) -> impl Iterator<Item = String> {
    let named = parameters
        .args
        .iter()
        .chain(&parameters.kwonlyargs)
        .map(|named| named.parameter.name.to_string())
        .filter(|name| !name.starts_with('_') && name != "self" && name != "cls");
    let positions = (1..=parameters.posonlyargs.len()).map(|position| format!("#{position}"));
    let variadic = [
        parameters.vararg.as_ref().map(|_| "*args"),
        parameters.kwarg.as_ref().map(|_| "**kwargs"),
    ];
    named
        .chain(positions)
        .chain(variadic.into_iter().flatten().map(Into::into))
}

fn is_public(name: &str) -> bool {
    !name.starts_with('_') || matches!(name, "__init__" | "__call__")
}

/// Describes each public name and parameter that `before` has and `after` lacks.
pub(super) fn removed(before: &[Stmt], after: &[Stmt], is_package: bool) -> Vec<String> {
    let before = Scope::of(before);
    let after = Scope::of(after);
    // Any name may come back through a `from … import *` that the patch adds.
    let added_wildcard = after
        .names
        .get("*")
        .filter(|_| !before.names.contains_key("*"));
    // A package's `__init__.py` imports names to export them, unless its `__all__` says which.
    let exports_imports = is_package && before.exported.is_empty();

    let mut removed = Vec::new();
    for (name, old) in &before.names {
        let is_offered = is_public(name) && (exports_imports || !old.is_only_imported);
        if !is_offered && !before.exported.contains(name) {
            continue;
        }
        let new = after.names.get(name).or(added_wildcard);
        compare(name, old, new, &mut removed);

        // The members of a class that has become an import cannot be seen.
        let is_a_class_now = new.is_some_and(|new| new.members.is_some());
        if is_a_class_now && let Some(members) = &old.members {
            compare_members(name, members, &after, &mut removed);
        }
    }

    // A name that `__all__` lists and no statement binds is made on demand.
    for name in &before.exported {
        let is_made_on_demand = !before.names.contains_key(name);
        let is_kept = after.exported.contains(name) || after.names.contains_key(name);
        if is_made_on_demand && !is_kept {
            removed.push(format!("`{name}`"));
        }
    }

    removed.truncate(MOST_NAMED);
    removed
}

fn compare_members(class: &str, old_members: &Scope, module: &Scope, removed: &mut Vec<String>) {
    for (member, old) in &old_members.names {
        if is_public(member) {
            let new = module.member(class, member);
            compare(&format!("{class}.{member}"), old, new, removed);
        }
    }
}

fn compare(name: &str, old: &Binding, new: Option<&Binding>, removed: &mut Vec<String>) {
    let Some(new) = new else {
        removed.push(format!("`{name}`"));
        return;
    };
    if let (Some(old), Some(new)) = (&old.parameters, &new.parameters) {
        for parameter in old.difference(new) {
            removed.push(format!("parameter `{parameter}` of `{name}`"));
        }
    }
}
