//! Works out which of the baseline's files a section means. Git's diffs say; `diff -u` names two trees of its own.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;
use scrutineer_report::{Failure, Reason};

use super::sections::Section;
use super::unreadable;
use crate::gates::baseline::Listing;

const NOTHING: &str = "/dev/null";
const LONGEST_PATH: usize = 1024;

/// After a tab, or after the spaces that an editor made of it.
static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
    crate::pattern(r"\t.*$| +\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?(?: [+-]\d{4})?$")
});

/// `None` on the side where the file does not exist.
pub(super) struct Paths {
    pub old: Option<String>,
    pub new: Option<String>,
}

pub(super) struct Resolver<'a> {
    baseline: &'a Listing,
    made: HashSet<String>,
    /// What stands before the path in a plain diff's new names, as a changed file shows it.
    new_tree: Option<String>,
    /// The two folders that `git diff --no-index` compared.
    compared: Option<[String; 2]>,
}

impl<'a> Resolver<'a> {
    pub fn new(baseline: &'a Listing, sections: &[Section]) -> Self {
        let mut resolver = Self {
            baseline,
            made: HashSet::new(),
            new_tree: None,
            compared: None,
        };
        let plain = sections
            .iter()
            .filter(|section| section.git_names.is_none() && !section.is_empty[0]);
        resolver.new_tree = plain.take(8).find_map(|section| {
            let name = name(section.sides?[1]).filter(|name| name.len() <= 2 * LONGEST_PATH)?;
            Some(name.strip_suffix(resolver.existing(&name)?)?.to_owned())
        });
        resolver.compared = sections
            .iter()
            .find_map(|section| resolver.trees_of(section));
        resolver
    }

    /// Only between two folders does git give a file that it has not renamed two paths.
    fn trees_of(&self, section: &Section) -> Option<[String; 2]> {
        let [old, new] = section
            .sides
            .filter(|_| section.git_names.is_some() && section.moved[0].is_none())?;
        let Paths {
            old: Some(old),
            new: Some(new),
        } = by_git(section, name(old).zip(name(new)))?
        else {
            return None;
        };
        let path = endings(&new)
            .filter(|_| old != new)
            .find(|path| old.ends_with(path) && self.has_file(path))?;
        Some([
            old.strip_suffix(path)?.into(),
            new.strip_suffix(path)?.into(),
        ])
    }

    fn in_the_source(&self, Paths { old, new }: Paths) -> Paths {
        let inside = |path: String, side: usize| {
            self.compared
                .as_ref()
                .and_then(|trees| path.strip_prefix(&trees[side]))
                .unwrap_or(&path)
                .to_owned()
        };
        Paths {
            old: old.map(|path| inside(path, 0)),
            new: new.map(|path| inside(path, 1)),
        }
    }

    pub fn resolve(&mut self, section: &Section) -> Result<Paths, Failure> {
        let badly_named = || {
            unreadable(
                section.line,
                "a file's name is badly quoted, or is not UTF-8",
            )
        };
        let sides = section
            .sides
            .map(|[old, new]| name(old).zip(name(new)).ok_or_else(badly_named))
            .transpose()?;
        let paths = match (section.git_names, sides) {
            (Some(_), sides) => self.in_the_source(by_git(section, sides).ok_or_else(badly_named)?),
            (None, sides) => self.plain(section, sides.ok_or_else(badly_named)?)?,
        };
        if (paths.old.is_none() && paths.new.is_none())
            || (section.moved[1].is_some() && (paths.old.is_none() || paths.new.is_none()))
        {
            return Err(badly_named());
        }
        paths
            .old
            .iter()
            .chain(&paths.new)
            .try_for_each(|path| check(path))?;
        self.made.extend(paths.new.clone());
        Ok(paths)
    }

    fn plain(&self, section: &Section, (old, new): (String, String)) -> Result<Paths, Failure> {
        if old.len().max(new.len()) > 2 * LONGEST_PATH {
            return Err(Failure::new(Reason::PathNotAllowed, new));
        }
        // `diff -N` dates a file that is not there at the epoch.
        let is_undated = |side: &str| {
            side.contains("1970-01-01 ") || side.contains("1969-12-31 ") || side.ends_with(" 1970")
        };
        let is_removed = new == NOTHING
            || section.is_empty[1] && section.sides.is_some_and(|[_, new]| is_undated(new));
        let named: Vec<_> = [&new, &old]
            .into_iter()
            .filter(|name| *name != NOTHING)
            .collect();
        let lettered = |name: &&String| {
            name.strip_prefix("a/")
                .or(name.strip_prefix("b/"))
                .map(String::from)
        };
        let meant: Vec<String> = match named.iter().map(lettered).collect() {
            Some(paths) => paths,
            None if named.len() < 2 || old == new => {
                named.iter().map(|name| self.alone(name)).collect()
            }
            None => Vec::new(),
        };
        let mut found: Vec<&str> = match &meant[..] {
            [] => named
                .iter()
                .filter_map(|name| self.existing(name))
                .collect(),
            meant => meant
                .iter()
                .map(String::as_str)
                .filter(|path| self.has_file(path))
                .collect(),
        };
        meant.iter().try_for_each(|path| check(path))?;
        found.dedup();
        let is_made = old == NOTHING || section.is_empty[0] && found.is_empty();
        let path = match (&found[..], meant.first()) {
            ([one, other], _) if !is_made && one.split('/').count() == other.split('/').count() => {
                return Err(unreadable(
                    section.line,
                    format!("it could mean {one} or {other}; make the patch with `git diff`"),
                ));
            }
            (_, Some(path)) if is_made || found.is_empty() => path.clone(),
            ([], _) if is_made => self.place_for(&new, &old).ok_or_else(|| {
                unreadable(
                    section.line,
                    format!("it is not clear where {new} belongs; make the patch with `git diff`"),
                )
            })?,
            (found, _) => found
                .iter()
                .max_by_key(|path| path.len())
                .map(|path| path.to_string())
                .ok_or_else(|| {
                    unreadable(
                        section.line,
                        format!("the baseline has no file whose path ends as {new} does"),
                    )
                })?,
        };
        Ok(Paths {
            old: Some(path.clone()).filter(|_| !is_made),
            new: Some(path).filter(|_| !is_removed),
        })
    }

    /// A name with no second tree beside it is a path from the source root, unless other sections show a tree.
    fn alone(&self, name: &str) -> String {
        let in_tree = self
            .new_tree
            .as_deref()
            .and_then(|tree| name.strip_prefix(tree));
        in_tree
            .filter(|_| !name.contains(".."))
            .unwrap_or(name)
            .trim_start_matches("./")
            .into()
    }

    fn has_file(&self, path: &str) -> bool {
        self.made.contains(path) || (check(path).is_ok() && self.baseline.has_file(path))
    }

    /// The longest ending of `name` that is a file.
    fn existing<'n>(&self, name: &'n str) -> Option<&'n str> {
        endings(name).find(|path| self.has_file(path))
    }

    /// For a file that `diff -ruN` shows as new: the ending that runs furthest through the baseline's folders.
    fn place_for(&self, new: &str, old: &str) -> Option<String> {
        if let Some(path) = self
            .new_tree
            .as_deref()
            .and_then(|tree| new.strip_prefix(tree))
        {
            return Some(path.into());
        }
        let depth = |path: &str| {
            path.match_indices('/')
                .take_while(|(slash, _)| self.baseline.has_folder(&path[..*slash]))
                .count()
        };
        let usable = endings(new).filter(|path| check(path).is_ok());
        let deepest = usable.clone().map(depth).max()?;
        let mut places: Vec<_> = usable.filter(|path| depth(path) == deepest).collect();
        if places.len() > 1 {
            places.retain(|path| old.ends_with(&format!("/{path}")));
        }
        // Outside every known folder, only the usual two trees side by side leave no doubt.
        let is_beside = |path: &&&str| {
            deepest == 0 && new.split_once('/').is_some_and(|(_, rest)| rest == **path)
        };
        places
            .iter()
            .find(is_beside)
            .or(places.first().filter(|_| places.len() == 1))
            .map(|path| path.to_string())
    }
}

fn by_git(section: &Section, sides: Option<(String, String)>) -> Option<Paths> {
    if let [Some(old), Some(new)] = section.moved {
        return Some(Paths {
            old: unquote(old),
            new: unquote(new),
        });
    }
    let declared = halves(section.git_names?);
    // Git gives the two sides different prefixes, unless it is told to give none.
    let is_bare = declared.as_ref().is_some_and(|(old, new)| old == new);
    let path = |name: String| match name.split_once('/') {
        _ if name == NOTHING => None,
        Some((prefix, path)) if !is_bare && !prefix.is_empty() => Some(path.into()),
        _ => Some(name),
    };
    let (old, new) = sides.or(declared)?;
    Some(Paths {
        old: path(old).filter(|_| !section.is_new),
        new: path(new).filter(|_| !section.is_removed),
    })
}

/// Longest first.
fn endings(name: &str) -> impl Iterator<Item = &str> + Clone {
    [name].into_iter().chain(
        name.match_indices('/')
            .take(32)
            .map(|(slash, _)| &name[slash + 1..]),
    )
}

fn check(path: &str) -> Result<(), Failure> {
    let leaves = |part: &str| matches!(part, "" | "." | "..") || part.eq_ignore_ascii_case(".git");
    if path.split(['/', '\\']).any(leaves) || path.as_bytes().get(1) == Some(&b':') {
        return Err(Failure::new(Reason::PathTraversal, path));
    }
    // No file system holds a longer name, and in an image's layer `.wh.x` means "remove x".
    let fits = path.len() <= LONGEST_PATH
        && path
            .split('/')
            .all(|name| name.len() <= 255 && !name.starts_with(".wh."));
    if fits && !path.contains(char::is_control) {
        Ok(())
    } else {
        Err(Failure::new(Reason::PathNotAllowed, path))
    }
}

fn name(side: &str) -> Option<String> {
    unquote(TIMESTAMP.replace(side, "").trim_end_matches(' '))
}

/// The two names after `diff --git`. Where neither is quoted, they are told apart by being the same path.
fn halves(names: &str) -> Option<(String, String)> {
    let path = |name: &'_ str| name.split_once('/').map(|(_, path)| path.to_owned());
    let spaces = names
        .match_indices(' ')
        .take(64)
        .map(|(space, _)| (&names[..space], &names[space + 1..]));
    let mut splits = spaces.filter_map(|(old, new)| unquote(old).zip(unquote(new)));
    splits.find(|(old, new)| old == new || path(old).is_some_and(|old| Some(old) == path(new)))
}

/// Undoes C's quoting, which git and diff use for unusual names.
fn unquote(name: &str) -> Option<String> {
    let Some(quoted) = name.strip_prefix('"') else {
        return Some(name.into());
    };
    let (mut bytes, mut rest) = (Vec::new(), quoted.strip_suffix('"')?.as_bytes());
    while let Some(&byte) = rest.split_off_first() {
        bytes.push(match (byte, rest) {
            (b'"', _) => return None,
            (b'\\', [b'0'..=b'3', ..]) => {
                u8::from_str_radix(str::from_utf8(rest.split_off(..3)?).ok()?, 8).ok()?
            }
            (b'\\', _) => match *rest.split_off_first()? {
                escaped @ (b'"' | b'\\') => escaped,
                // Each of the others is a control character, which no path may hold.
                _ => b'\t',
            },
            _ => byte,
        });
    }
    String::from_utf8(bytes).ok()
}
