//! A Python module's public names and parameters, and which of them a patch has removed.

use std::collections::{BTreeMap, BTreeSet};

use ruff_python_ast::statement_visitor::{StatementVisitor, walk_stmt};
use ruff_python_ast::{Expr, Parameters, Stmt};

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
    /// Of all its definitions as a function; `None` if it has none, so that its parameters cannot be seen.
    parameters: Option<BTreeSet<String>>,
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

    fn assign(&mut self, target: &'a Expr, value: Option<&'a Expr>) {
        match target {
            Expr::Name(name) if name.id == "__all__" => {
                self.exported.extend(value.into_iter().flat_map(strings))
            }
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
            match class
                .members
                .as_ref()
                .and_then(|members| members.names.get(name))
            {
                None => classes.extend(class.bases.iter().take(MOST_BASES)),
                found => return found,
            }
        }
        None
    }
}

impl<'a> StatementVisitor<'a> for Scope<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::FunctionDef(function) => self
                .bind(&function.name)
                .parameters
                .get_or_insert_default()
                .extend(parameters(&function.parameters)),
            Stmt::ClassDef(class) => {
                let binding = self.bind(&class.name);
                binding
                    .members
                    .get_or_insert_default()
                    .visit_body(&class.body);
                binding.bases.extend(
                    class
                        .bases()
                        .iter()
                        .filter_map(|base| Some(base.as_name_expr()?.id.as_str())),
                );
            }
            Stmt::Assign(assign) => assign
                .targets
                .iter()
                .for_each(|target| self.assign(target, Some(&assign.value))),
            Stmt::AnnAssign(assign) => self.assign(&assign.target, assign.value.as_deref()),
            Stmt::AugAssign(assign) => self.assign(&assign.target, Some(&assign.value)),
            Stmt::TypeAlias(alias) => self.assign(&alias.name, None),
            Stmt::Import(ruff_python_ast::StmtImport { names, .. }) => {
                let aliases = names.iter().filter_map(|name| name.asname.as_ref());
                aliases.for_each(|alias| {
                    _ = self.names.entry(alias).or_insert(Binding {
                        is_only_imported: true,
                        ..Binding::default()
                    })
                });
            }
            Stmt::ImportFrom(import) => {
                for name in import
                    .names
                    .iter()
                    .map(|name| name.asname.as_ref().unwrap_or(&name.name))
                {
                    self.names.entry(name).or_insert(Binding {
                        is_only_imported: true,
                        ..Binding::default()
                    });
                }
            }
            Stmt::Delete(delete) => delete
                .targets
                .iter()
                .filter_map(Expr::as_name_expr)
                .for_each(|name| {
                    self.names.remove(name.id.as_str());
                }),
            // What only a script's own run binds is nobody's to import.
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

fn strings(list: &Expr) -> Vec<&str> {
    let items = list
        .as_list_expr()
        .map(|list| &list.elts[..])
        .or(list.as_tuple_expr().map(|tuple| &tuple.elts[..]));
    items
        .into_iter()
        .flatten()
        .filter_map(|item| Some(item.as_string_literal_expr()?.value.to_str()))
        .collect()
}

/// Those that a caller can name, and the number of those that it cannot.
fn parameters(parameters: &Parameters) -> impl Iterator<Item = String> {
    let named = parameters
        .args
        .iter()
        .chain(&parameters.kwonlyargs)
        .map(|named| named.parameter.name.to_string());
    let positions = (1..=parameters.posonlyargs.len()).map(|position| format!("#{position}"));
    let rest = [
        parameters.vararg.as_ref().map(|_| "*args"),
        parameters.kwarg.as_ref().map(|_| "**kwargs"),
    ];
    named
        .filter(|name| !name.starts_with('_') && name != "self" && name != "cls")
        .chain(positions)
        .chain(rest.into_iter().flatten().map(Into::into))
}

fn is_public(name: &str) -> bool {
    !name.starts_with('_') || matches!(name, "__init__" | "__call__")
}

/// A package's `__init__.py` imports names in order to export them, unless its `__all__` says which.
pub(super) fn removed(before: &[Stmt], after: &[Stmt], is_package: bool) -> Vec<String> {
    let (before, after, mut removed) = (Scope::of(before), Scope::of(after), Vec::new());
    // Any name may come back through a `from … import *` that the patch adds.
    let unseen = after
        .names
        .get("*")
        .filter(|_| !before.names.contains_key("*"));
    let imports_count = is_package && before.exported.is_empty();
    let is_offered = |name: &str, binding: &Binding| {
        is_public(name) && (imports_count || !binding.is_only_imported)
    };
    for (name, old) in before
        .names
        .iter()
        .filter(|(name, old)| before.exported.contains(*name) || is_offered(name, old))
    {
        let new = after.names.get(name).or(unseen);
        compare(name, old, new, &mut removed);
        // A class that has become an import cannot be seen into.
        for (member, old) in old
            .members
            .iter()
            .filter(|_| new.is_some_and(|new| new.members.is_some()))
            .flat_map(|old| &old.names)
        {
            if is_public(member) {
                compare(
                    &format!("{name}.{member}"),
                    old,
                    after.member(name, member),
                    &mut removed,
                );
            }
        }
    }
    // A name that `__all__` lists and no statement binds is made on demand.
    let lazy = before
        .exported
        .iter()
        .filter(|name| !before.names.contains_key(*name));
    removed.extend(
        lazy.filter(|name| !after.exported.contains(*name) && !after.names.contains_key(*name))
            .map(|name| format!("`{name}`")),
    );
    removed.truncate(MOST_NAMED);
    removed
}

fn compare(name: &str, old: &Binding, new: Option<&Binding>, removed: &mut Vec<String>) {
    let Some(new) = new else {
        return removed.push(format!("`{name}`"));
    };
    if let (Some(old), Some(new)) = (&old.parameters, &new.parameters) {
        removed.extend(
            old.difference(new)
                .map(|parameter| format!("parameter `{parameter}` of `{name}`")),
        );
    }
}
