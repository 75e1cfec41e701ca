//! Which baseline each campaign uses, so that one which an edit to a manifest has left unused can
//! be removed.

use scrutineer_config::private;
use scrutineer_report::Failure;

use super::Builder;
use crate::OrHostFault;

/// Notes the campaign's baseline. Returns the repository of the one that it had before, if no
/// campaign has that now.
pub(crate) fn adopt(builder: &Builder) -> Result<Option<String>, Failure> {
    let doing = "note a campaign's baseline";
    let record = builder.settings.baseline_record(builder.campaign);
    let repository = builder.baseline_repository();
    let before = std::fs::read_to_string(&record)
        .ok()
        .filter(|name| !name.is_empty());
    if before.as_ref() == Some(&repository) {
        return Ok(None);
    }

    let folder = record.parent().unwrap_or(&record);
    private::create_folder(folder).or_host_fault(doing)?;
    std::fs::write(&record, repository).or_host_fault(doing)?;

    let records = std::fs::read_dir(folder).or_host_fault(doing)?.flatten();
    let in_use =
        Vec::from_iter(records.filter_map(|record| std::fs::read_to_string(record.path()).ok()));
    Ok(before.filter(|name| !in_use.contains(name)))
}
