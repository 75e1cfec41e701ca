//! Works out which of the baseline's files a section means. Git's diffs give the path. A plain
//! diff, from `diff -u`, gives two names that may each begin with any folder of the author's.

use std::collections::HashSet;

use scrutineer_report::{Failure, Reason};

use super::lines::Sides;
use super::quoting::{name_in, names_in, split_git_names, unquote};
use super::sections::Section;
use super::unreadable;
use crate::gates::baseline::Listing;

const NO_FILE: &str = "/dev/null";
const LONGEST_PATH: usize = 1024;
/// A path, and the author's folder before it.
const LONGEST_NAME: usize = 2 * LONGEST_PATH;
/// How many leading folders of a name may be the author's own.
const MOST_LEADING_FOLDERS: usize = 32;
/// How many sections of a plain diff are searched for the author's folder.
const MOST_SECTIONS_SEARCHED: usize = 8;

/// `None` on the side where the file does not exist.
pub(super) struct Paths {
    pub old: Option<String>,
    pub new: Option<String>,
}

pub(super) struct Resolver<'a> {
    baseline: &'a Listing,
    /// The paths that earlier sections have written.
    written: HashSet<String>,
    /// What stands before the path in a plain diff's new names, as a changed file shows it.
    new_folder: Option<String>,
    /// The two folders that `git diff --no-index` compared.
    compared_folders: Option<Sides<String>>,
}

impl<'a> Resolver<'a> {
    pub fn new(baseline: &'a Listing, sections: &[Section]) -> Self {
        let mut resolver = Self {
            baseline,
            written: HashSet::new(),
            new_folder: None,
            compared_folders: None,
        };
        resolver.new_folder = sections
            .iter()
            .filter(|section| section.git_names.is_none() && !section.is_old_empty)
            .take(MOST_SECTIONS_SEARCHED)
            .find_map(|section| resolver.new_folder_of(section));
        resolver.compared_folders = sections
            .iter()
            .find_map(|section| resolver.compared_folders_of(section));
        resolver
    }

    /// Sections must come in order, since one may change a file that an earlier one has made.
    pub fn resolve(&mut self, section: &Section) -> Result<Paths, Failure> {
        let names = match section.sides {
            Some(sides) => Some(names_in(sides).ok_or_else(|| badly_named(section))?),
            None => None,
        };
        let paths = if section.git_names.is_some() {
            let paths = git_paths(section, names).ok_or_else(|| badly_named(section))?;
            self.without_compared_folders(paths)
        } else {
            let names = names.ok_or_else(|| badly_named(section))?;
            self.plain_paths(section, &names)?
        };

        let has_either = paths.old.is_some() || paths.new.is_some();
        let has_both = paths.old.is_some() && paths.new.is_some();
        if !has_either || (section.moved_to.is_some() && !has_both) {
            return Err(badly_named(section));
        }
        for path in paths.old.iter().chain(&paths.new) {
            check_path(path)?;
        }

        self.written.extend(paths.new.clone());
        Ok(paths)
    }

    fn new_folder_of(&self, section: &Section) -> Option<String> {
        let name = name_in(section.sides?.new).filter(|name| name.len() <= LONGEST_NAME)?;
        let path = self.longest_existing_ending(&name)?;
        name.strip_suffix(path).map(String::from)
    }

    /// Only between two folders does git give two paths to a file that it has not renamed.
    fn compared_folders_of(&self, section: &Section) -> Option<Sides<String>> {
        if section.git_names.is_none() || section.moved_from.is_some() {
            return None;
        }
        let paths = git_paths(section, names_in(section.sides?))?;
        let old = paths.old?;
        let new = paths.new?;
        if old == new {
            return None;
        }

        let path = endings(&new).find(|path| old.ends_with(path) && self.has_file(path))?;
        Some(Sides {
            old: old.strip_suffix(path)?.into(),
            new: new.strip_suffix(path)?.into(),
        })
    }

    fn without_compared_folders(&self, paths: Paths) -> Paths {
        let Some(folders) = &self.compared_folders else {
            return paths;
        };
        Paths {
            old: paths.old.map(|path| without_folder(&path, &folders.old)),
            new: paths.new.map(|path| without_folder(&path, &folders.new)),
        }
    }

    /// A plain diff cannot rename, so both sides have the same path.
    fn plain_paths(&self, section: &Section, names: &Sides<String>) -> Result<Paths, Failure> {
        let Sides { old, new } = names;
        if old.len().max(new.len()) > LONGEST_NAME {
            return Err(Failure::new(Reason::PathNotAllowed, new));
        }

        let real_names: Vec<&str> = [new.as_str(), old.as_str()]
            .into_iter()
            .filter(|name| *name != NO_FILE)
            .collect();
        let stated = self.stated_paths(&real_names);
        let existing = self.existing_paths(&real_names, &stated);
        for path in &stated {
            check_path(path)?;
        }

        let is_made = old == NO_FILE || (section.is_old_empty && existing.is_empty());
        let is_undated = section
            .sides
            .is_some_and(|sides| is_dated_at_the_epoch(sides.new));
        let is_removed = new == NO_FILE || (section.is_new_empty && is_undated);

        let path = self
            .choose_path(names, &stated, &existing, is_made)
            .map_err(|why| unreadable(section.line, why))?;
        Ok(Paths {
            old: (!is_made).then(|| path.clone()),
            new: (!is_removed).then_some(path),
        })
    }

    /// The paths that the names give outright. It is empty if they begin with unknown folders.
    fn stated_paths(&self, names: &[&str]) -> Vec<String> {
        let unprefixed: Option<Vec<String>> =
            names.iter().map(|name| without_git_prefix(name)).collect();
        match (unprefixed, names) {
            (Some(paths), _) => paths,
            (None, [new, old]) if new != old => Vec::new(),
            (None, _) => names.iter().map(|name| self.lone_path(name)).collect(),
        }
    }

    /// A name with no different one beside it is a path from the source root, unless other sections
    /// show that it begins with the author's folder.
    fn lone_path(&self, name: &str) -> String {
        let inside = self
            .inside_new_folder(name)
            .filter(|_| !name.contains(".."));
        inside.unwrap_or(name).trim_start_matches("./").into()
    }

    /// The files that a section could mean: the `stated` paths, or else the endings of its names.
    fn existing_paths<'name>(
        &self,
        names: &[&'name str],
        stated: &'name [String],
    ) -> Vec<&'name str> {
        let mut existing: Vec<&str> = if stated.is_empty() {
            names
                .iter()
                .copied()
                .filter_map(|name| self.longest_existing_ending(name))
                .collect()
        } else {
            stated
                .iter()
                .map(String::as_str)
                .filter(|path| self.has_file(path))
                .collect()
        };
        existing.dedup();
        existing
    }

    /// The one path that a section of a plain diff means, or why that cannot be told.
    fn choose_path(
        &self,
        names: &Sides<String>,
        stated: &[String],
        existing: &[&str],
        is_made: bool,
    ) -> Result<String, String> {
        let new = &names.new;
        if let [one, other] = existing
            && !is_made
            && one.split('/').count() == other.split('/').count()
        {
            return Err(format!(
                "it could mean {one} or {other}; make the patch with `git diff`"
            ));
        }
        if let Some(path) = stated.first()
            && (is_made || existing.is_empty())
        {
            return Ok(path.clone());
        }
        if is_made && existing.is_empty() {
            return self.place_new_file(names).ok_or_else(|| {
                format!("it is not clear where {new} belongs; make the patch with `git diff`")
            });
        }
        match existing.iter().max_by_key(|path| path.len()) {
            Some(longest) => Ok(longest.to_string()),
            None => Err(format!(
                "the baseline has no file whose path ends as {new} does"
            )),
        }
    }

    /// The path of a file that `diff -ruN` shows as new. Unless the author's folder is known, it is
    /// the ending of its name that runs furthest through the baseline's folders.
    fn place_new_file(&self, names: &Sides<String>) -> Option<String> {
        if let Some(path) = self.inside_new_folder(&names.new) {
            return Some(path.into());
        }

        let mut places: Vec<&str> = endings(&names.new)
            .filter(|path| check_path(path).is_ok())
            .collect();
        let deepest = places.iter().map(|path| self.known_depth(path)).max()?;
        places.retain(|path| self.known_depth(path) == deepest);
        if places.len() > 1 {
            places.retain(|path| names.old.ends_with(&format!("/{path}")));
        }

        // Outside every known folder, only the usual two trees side by side leave no doubt.
        if deepest == 0
            && let Some((_tree, path)) = names.new.split_once('/')
            && places.contains(&path)
        {
            return Some(path.into());
        }
        match places[..] {
            [only] => Some(only.into()),
            _ => None,
        }
    }

    /// How many of the leading folders of `path` the baseline has.
    fn known_depth(&self, path: &str) -> usize {
        path.match_indices('/')
            .take_while(|(slash, _)| self.baseline.has_folder(&path[..*slash]))
            .count()
    }

    fn inside_new_folder<'name>(&self, name: &'name str) -> Option<&'name str> {
        name.strip_prefix(self.new_folder.as_deref()?)
    }

    fn longest_existing_ending<'name>(&self, name: &'name str) -> Option<&'name str> {
        endings(name).find(|path| self.has_file(path))
    }

    fn has_file(&self, path: &str) -> bool {
        // The baseline may be a folder, and an unchecked path could lead out of it.
        self.written.contains(path) || (check_path(path).is_ok() && self.baseline.has_file(path))
    }
}

/// The paths of a section that begins with `diff --git`. `names` are those after `---` and `+++`.
fn git_paths(section: &Section, names: Option<Sides<String>>) -> Option<Paths> {
    if let (Some(old), Some(new)) = (section.moved_from, section.moved_to) {
        return Some(Paths {
            old: unquote(old),
            new: unquote(new),
        });
    }

    let declared = split_git_names(section.git_names?);
    // Git gives the two sides different prefixes, unless it is told to give none.
    let has_prefixes = declared
        .as_ref()
        .is_none_or(|declared| declared.old != declared.new);
    let Sides { old, new } = names.or(declared)?;
    Some(Paths {
        old: git_path(old, has_prefixes).filter(|_| !section.is_new),
        new: git_path(new, has_prefixes).filter(|_| !section.is_removed),
    })
}

fn git_path(name: String, has_a_prefix: bool) -> Option<String> {
    if name == NO_FILE {
        return None;
    }
    match name.split_once('/') {
        Some((prefix, path)) if has_a_prefix && !prefix.is_empty() => Some(path.into()),
        _ => Some(name),
    }
}

fn without_git_prefix(name: &str) -> Option<String> {
    let path = name.strip_prefix("a/").or(name.strip_prefix("b/"))?;
    Some(path.into())
}

fn without_folder(path: &str, folder: &str) -> String {
    path.strip_prefix(folder).unwrap_or(path).into()
}

/// `diff -N` dates a file that is not there at the epoch, in the local time zone.
fn is_dated_at_the_epoch(side: &str) -> bool {
    side.contains("1970-01-01 ") || side.contains("1969-12-31 ") || side.ends_with(" 1970")
}

/// For `a/b/c`, these are `a/b/c`, `b/c` and `c`.
fn endings(name: &str) -> impl Iterator<Item = &str> {
    let slashes = name.match_indices('/').take(MOST_LEADING_FOLDERS);
    std::iter::once(name).chain(slashes.map(|(slash, _)| &name[slash + 1..]))
}

fn check_path(path: &str) -> Result<(), Failure> {
    let leaves_the_source = path
        .split(['/', '\\'])
        .any(|part| matches!(part, "" | "." | "..") || part.eq_ignore_ascii_case(".git"));
    let has_a_drive_letter = path.as_bytes().get(1) == Some(&b':');
    if leaves_the_source || has_a_drive_letter {
        return Err(Failure::new(Reason::PathTraversal, path));
    }

    // No file system holds a longer name, and in an image's layer `.wh.x` means "remove x".
    let has_a_bad_name = path
        .split('/')
        .any(|name| name.len() > 255 || name.starts_with(".wh."));
    if path.len() > LONGEST_PATH || has_a_bad_name || path.contains(char::is_control) {
        return Err(Failure::new(Reason::PathNotAllowed, path));
    }
    Ok(())
}

fn badly_named(section: &Section) -> Failure {
    unreadable(
        section.line,
        "a file's name is badly quoted, or is not UTF-8",
    )
}
