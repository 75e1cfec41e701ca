//! Writes a calibration and dropped rows into a manifest, and leaves the rest, comments too, as it was.

use std::io::Write;
use std::path::Path;

use anyhow::Context;
use scrutineer_config::{Campaign, decode_text};
use serde_json::{Value, json};
use toml_edit::{DocumentMut, Item, Table};

pub(super) fn write(path: &Path, campaign: &Campaign) -> anyhow::Result<()> {
    let path = path.canonicalize()?;
    let text = rewritten(&decode_text(&std::fs::read(&path)?).context("it is no longer text")?, campaign)?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(path.metadata()?.permissions())?;
    file.as_file().sync_all()?;
    // It takes the old one's place only if it loads.
    Campaign::load(file.path())?;
    Ok(file.persist(path).map(drop)?)
}

fn rewritten(text: &str, campaign: &Campaign) -> anyhow::Result<String> {
    let (workload, figures) = (&campaign.workload, json!(campaign.calibration));
    let held_out = workload.held_out.iter().map(|held_out| (&["workload", "held_out"][..], &held_out.dropped_rows));
    let dropped = held_out.chain([(&["workload"][..], &workload.dropped_rows)]).filter(|(_, rows)| !rows.is_empty());

    if text.trim_start().starts_with('{') {
        let mut manifest: Value = serde_json::from_str(text)?;
        manifest["calibration"] = figures;
        for (section, rows) in dropped {
            section.iter().fold(&mut manifest, |table, key| &mut table[key])["dropped_rows"] = json!(rows);
        }
        return Ok(serde_json::to_string_pretty(&manifest)? + "\n");
    }
    let mut manifest: DocumentMut = text.replace("\r\n", "\n").replace('\r', "\n").parse()?;
    let section = manifest.entry("calibration").or_insert(Item::Table(Table::new()));
    let section = section.as_table_like_mut().context("its `calibration` is not a table")?;
    let stale: Vec<_> =
        section.iter().map(|(key, _)| key.to_owned()).filter(|key| figures.get(key).is_none()).collect();
    stale.iter().for_each(|key| _ = section.remove(key));
    for (key, figure) in figures.as_object().into_iter().flatten() {
        let (item, mut value) =
            (section.entry(key).or_insert(Item::None), figure.to_string().parse::<toml_edit::Value>()?);
        *value.decor_mut() = item.as_value().map(|old| old.decor().clone()).unwrap_or_default();
        *item = value.into();
    }
    for (section, rows) in dropped {
        let rows = toml_edit::Array::from_iter(rows.iter().map(|row| i64::from(*row)));
        section.iter().fold(manifest.as_item_mut(), |table, key| &mut table[key])["dropped_rows"] = rows.into();
    }
    Ok(if text.contains("\r\n") { manifest.to_string().replace('\n', "\r\n") } else { manifest.to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_keeps_its_comments_whether_it_had_a_calibration_or_not() {
        let sample = include_str!("../../../../config/tests/format-1.toml");
        let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        (campaign.calibration.noise, campaign.calibration.false_disqualification_rate) = (0.004, Some(1e-9));
        campaign.workload.dropped_rows = [3, 7].into();

        let commented = sample.replace("noise = 0.01", "# Above.\nnoise = 0.01 # Beside.\nseconds_per_start = 9");
        let without = sample.split("[calibration]").next().unwrap();
        for text in [&commented, &commented.replace('\n', "\r\n"), without] {
            let after = rewritten(text, &campaign).unwrap();
            assert_eq!(Campaign::parse(&after, "sample".as_ref()).unwrap(), campaign);
            assert_eq!(
                [after.matches('#').count(), usize::from(after.contains('\r'))],
                [text.matches('#').count(), usize::from(text.contains('\r'))]
            );
        }
    }
}
