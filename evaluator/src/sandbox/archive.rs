//! Tar archives made in memory, which is how Docker takes files.

use scrutineer_report::Failure;
use tar::EntryType;

use crate::OrHostFault;

pub(crate) struct TarEntry<'a> {
    /// One that ends in `/` is a folder.
    pub path: String,
    pub content: &'a [u8],
    pub is_executable: bool,
}

impl<'a> TarEntry<'a> {
    /// A file that is not executable.
    pub fn file(path: &str, content: &'a [u8]) -> Self {
        Self {
            path: path.to_owned(),
            content,
            is_executable: false,
        }
    }

    /// `path` must end in `/`.
    pub fn folder(path: String) -> Self {
        Self {
            path,
            content: &[],
            is_executable: true,
        }
    }

    fn header(&self) -> tar::Header {
        let kind = if self.path.ends_with('/') {
            EntryType::Directory
        } else {
            EntryType::Regular
        };
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();

        let mut header = tar::Header::new_gnu();
        header.set_size(self.content.len() as u64);
        header.set_entry_type(kind);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mode(if self.is_executable { 0o755 } else { 0o644 });
        // Dated now, so that build tools see the file as changed.
        header.set_mtime(now.as_secs());
        header
    }
}

pub(crate) fn tar_of<'a>(
    entries: impl IntoIterator<Item = TarEntry<'a>>,
) -> Result<Vec<u8>, Failure> {
    let doing = "write an archive";
    let mut archive = tar::Builder::new(Vec::new());
    for entry in entries {
        let mut header = entry.header();
        archive
            .append_data(&mut header, entry.path, entry.content)
            .or_host_fault(doing)?;
    }
    archive.into_inner().or_host_fault(doing)
}
