//! The files of a profile: one trace for each of the engine's workers, compressed as it wrote them.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use scrutineer_report::Failure;
use serde::{Deserialize, Serialize};

use super::self_time::{Limits, Operation, Tally};
use crate::{OrHostFault, blocking};

/// Compressed. Perfetto could not open a tenth of this.
pub(crate) const MOST_ARCHIVE_BYTES: u64 = 2 << 30;
const MOST_TRACES: usize = 64;
const ENDING: &str = ".json.gz";
const ADVICE: &str = "profile fewer requests, with --profile-requests";

#[derive(Debug, Serialize, Deserialize)]
pub struct TraceSummary {
    /// The files' paths, in the order of their workers' names.
    pub traces: Vec<String>,
    /// Added up over all the traces, with the most self time first.
    pub operations: Vec<Operation>,
}

/// Where one trace lies in an archive.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    name: Vec<u8>,
    position: u64,
    size: u64,
}

pub(crate) fn too_large() -> Failure {
    let gibibytes = MOST_ARCHIVE_BYTES >> 30;
    Failure::host(format!("its traces take over {gibibytes} GiB; {ADVICE}"))
}

fn trace_path(folder: &Path, number: usize) -> PathBuf {
    folder.join(format!("trace-{number}{ENDING}"))
}

/// Copies the traces out of an archive that a patched engine has made. Only plain files are taken,
/// and none under a name of the archive's choosing.
pub(super) fn unpack(archive: &Path, folder: &Path) -> Result<(), Failure> {
    let doing = "unpack the engine's traces";
    let mut file = File::open(archive).or_host_fault(doing)?;
    let members = list_traces(&file).or_host_fault(doing)?;
    if members.is_empty() {
        return Err(Failure::host(format!(
            "the engine wrote no trace, and its log may say why; if its scratch folder was full, \
             {ADVICE}"
        )));
    }

    for (number, member) in members.iter().enumerate() {
        copy_member(&mut file, member, &trace_path(folder, number)).or_host_fault(doing)?;
    }
    Ok(())
}

/// In order of name.
fn list_traces(file: &File) -> io::Result<Vec<Member>> {
    let mut archive = tar::Archive::new(file);
    let mut members = Vec::new();
    // Otherwise the library would read a long name into memory, however long it claims to be.
    for entry in archive.entries_with_seek()?.raw(true) {
        let entry = entry?;
        let name = entry.path_bytes().into_owned();
        if !entry.header().entry_type().is_file() || !name.ends_with(ENDING.as_bytes()) {
            continue;
        }
        if members.len() == MOST_TRACES {
            let problem = format!("there are more than {MOST_TRACES}");
            return Err(io::Error::other(problem));
        }
        members.push(Member {
            name,
            position: entry.raw_file_position(),
            size: entry.size(),
        });
    }
    members.sort();
    Ok(members)
}

fn copy_member(archive: &mut File, member: &Member, path: &Path) -> io::Result<()> {
    archive.seek(SeekFrom::Start(member.position))?;
    io::copy(&mut archive.take(member.size), &mut File::create(path)?)?;
    Ok(())
}

/// Reads the traces that a profile has left in `folder`.
pub async fn summarize_traces(folder: &Path) -> Result<TraceSummary, Failure> {
    let folder = folder.to_owned();
    blocking(move || summarize(&folder)).await
}

fn summarize(folder: &Path) -> Result<TraceSummary, Failure> {
    let mut tally = Tally::new(Limits::USUAL);
    let mut traces = Vec::new();
    for number in 0..MOST_TRACES {
        let path = trace_path(folder, number);
        if !path.exists() {
            break;
        }

        let shown = path.display().to_string();
        let file = File::open(&path).or_host_fault(&format!("open {shown}"))?;
        if let Err(problem) = tally.add_trace(MultiGzDecoder::new(file)) {
            return Err(Failure::host(format!(
                "{shown} is saved, but cannot be added up: {problem}; if it is too large, {ADVICE}"
            )));
        }
        traces.push(shown);
    }

    Ok(TraceSummary {
        traces,
        operations: tally.into_operations(),
    })
}

#[cfg(test)]
mod tests {
    use tar::{EntryType, Header};

    use super::*;

    const RECORDED: &[u8] = include_bytes!("../../fixtures/traces/torch-2.13-cpu.json.gz");

    /// Unpacks an archive of these entries into a new folder.
    fn unpacked(entries: &[(&str, EntryType, &[u8])]) -> Result<tempfile::TempDir, Failure> {
        let archive = tempfile::NamedTempFile::new().unwrap();
        let mut builder = tar::Builder::new(archive.as_file());
        for (name, kind, content) in entries {
            // The library's own setter refuses a name that leads upwards.
            let mut header = Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(*kind);
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, *content).unwrap();
        }
        builder.finish().unwrap();

        let folder = tempfile::tempdir().unwrap();
        unpack(archive.path(), folder.path())?;
        Ok(folder)
    }

    #[test]
    fn only_plain_traces_are_unpacked_and_under_names_of_our_own() {
        let folder = unpacked(&[
            ("./rank1.json.gz", EntryType::Regular, b"second"),
            ("./rank0.profiler_out.txt", EntryType::Regular, b"table"),
            ("./link.json.gz", EntryType::Symlink, b""),
            ("../rank0.json.gz", EntryType::Regular, b"first"),
        ])
        .unwrap();

        let read = |number| std::fs::read_to_string(trace_path(folder.path(), number)).unwrap();
        assert_eq!([read(0), read(1)], ["first", "second"]);
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }

    #[test]
    fn no_trace_and_too_many_are_both_refused() {
        assert!(unpacked(&[]).unwrap_err().detail.contains("wrote no trace"));

        let trace: (&str, EntryType, &[u8]) = ("a.json.gz", EntryType::Regular, b"");
        let failure = unpacked(&[trace; MOST_TRACES + 1]).unwrap_err();
        assert!(failure.detail.contains("more than 64"), "{failure}");
    }

    #[test]
    fn the_self_times_of_a_real_trace_are_those_that_pytorch_gave() {
        let trace = ("a.json.gz", EntryType::Regular, RECORDED);
        let folder = unpacked(&[trace, trace]).unwrap();
        let summary = summarize(folder.path()).unwrap();
        assert_eq!(summary.traces.len(), 2);

        // From the profiler's own `key_averages`, in microseconds, for one of the two traces.
        for (name, calls, micros) in [
            ("execute_context_N(N)_generation_N(N)", 2, 1687.246),
            ("aten::argmax", 2, 1111.917),
            ("aten::addmm", 2, 91.667),
            ("aten::linear", 2, 22.033),
            ("aten::as_strided", 6, 16.064),
        ] {
            let found = summary.operations.iter().find(|it| it.name == name);
            let found = found.unwrap();
            assert_eq!(found.calls, 2 * calls, "{name}");
            assert!((found.self_ms * 500.0 - micros).abs() < 0.01, "{found:?}");
        }
        assert_eq!(summary.operations.len(), 15);
    }

    #[test]
    fn a_trace_that_is_cut_short_is_named_and_kept() {
        let half = &RECORDED[..RECORDED.len() / 2];
        let folder = unpacked(&[("a.json.gz", EntryType::Regular, half)]).unwrap();
        let failure = summarize(folder.path()).unwrap_err();
        assert!(failure.detail.contains("trace-0.json.gz is saved"));
        assert!(trace_path(folder.path(), 0).exists());
    }
}
