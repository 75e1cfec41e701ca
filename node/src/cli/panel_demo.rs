//! `scrutineer demo --panel`: its result as text.

use scrutineer_protocol::panel::Finding;

use super::{Output, table};
use crate::demo::panel::{self, NamedVerdict, Options, PanelReport};
use crate::host::errors::CommandError;
use crate::host::hint;

/// With `--serve`, the result is printed as soon as it is known, and none is returned.
pub(super) async fn demo(options: &Options, as_json: bool) -> Result<Option<Output>, CommandError> {
    let report = panel::run(options, |report| output(report).print(as_json)).await?;
    Ok(report.as_ref().map(output))
}

fn output(report: &PanelReport) -> Output {
    let stop = format!(
        "\n{} was stopped in block {}, and the others went on without it.\n",
        report.stopped.name, report.stopped.block
    );
    let verdicts = Vec::from_iter(report.verdicts.iter().map(describe_verdict));
    let mut text = String::from(
        "\nThree seats raced each patch, and the follower raced none.\n\
         A score of 0 is baseline speed; 0.5 is half the time.\n",
    );
    text += &verdicts.join(&stop);

    for validator in report.validators.iter().filter(|it| it.running) {
        let name = validator.name;
        let weights = table::weights(&validator.weights);
        text += &format!("\nThe weights of {name}, read back from the chain\n\n{weights}");
    }
    text += if report.ok {
        "\nThey are the same, and pay both winners. The share of uid 0, the owner, is burnt.\n"
    } else {
        "\nThe demo has failed: a patch was not crowned, or these vectors differ.\n"
    };

    text += &format!("It took {} s after set-up.\n", report.seconds);
    text += &match &report.url {
        Some(url) => format!("The first seat's pages stay at {url} until you press Ctrl-C."),
        None => format!(
            "To look again: scrutineer serve --config {}",
            hint::word(&report.config)
        ),
    };
    Output {
        is_no: !report.ok,
        ..Output::of(report, text)
    }
}

fn describe_verdict(verdict: &NamedVerdict) -> String {
    let rows = verdict.seats.iter().map(|seat| {
        let finding = seat.found.finding.as_ref();
        let score = finding.and_then(Finding::score);
        [
            seat.name.to_owned(),
            describe_finding(finding),
            score.map_or("-".into(), |score| format!("{score:.3}")),
        ]
    });
    format!(
        "\nThe verdict on miner \"{}\", in block {}: {}\n\n{}",
        verdict.name,
        verdict.block,
        verdict.ruling,
        table::render(["SEAT", "FINDING", "SCORE"], rows)
    )
}

fn describe_finding(finding: Option<&Finding>) -> String {
    match finding {
        Some(Finding::Faster { .. }) => "faster".into(),
        Some(Finding::NoGain { .. }) => "no_gain".into(),
        Some(Finding::Disqualified { reason }) => format!("disqualified: {reason}"),
        Some(Finding::Rejected { reason }) => format!("rejected: {reason}"),
        Some(Finding::Unable) => "unable".into(),
        None => "none in time".into(),
    }
}
