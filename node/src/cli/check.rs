//! `scrutineer campaign check`.

use std::path::Path;

use scrutineer_config::{Emission, EmissionRule, Remainder, printable};

use super::Output;
use super::owner::describe_panel;
use crate::host::errors::CommandError;
use crate::owner;
use crate::owner::burn::Burn;
use crate::owner::check::Review;
use crate::owner::cost::Cost;
use crate::owner::reach::Reach;

pub(super) async fn check(file: &Path, is_strict: bool) -> Result<Output, CommandError> {
    let review = owner::check::check(file).await?;

    let mut output = Output::of(&review, describe(&review));
    output.is_no = review.has_secret() || (is_strict && !review.ready);
    Ok(output)
}

fn describe(review: &Review) -> String {
    let name = printable(&review.name, 100);
    let state = if review.has_secret() {
        "is refused, since it holds a secret"
    } else if review.ready {
        "is a valid campaign"
    } else {
        "is a valid campaign, but not ready to publish"
    };

    let mut text = format!(
        "\"{name}\" {state}.\nmanifest_hash: {}\n{}\n{}\n{}\n{}\n",
        review.manifest_hash,
        describe_stacking(&review.emission),
        describe_reach(&review.reach),
        describe_burn(&review.emission, &review.burn),
        describe_cost_of_burning(&review.emission, &review.burn[1]),
    );
    for panel in &review.panels {
        text += &format!("{}\n", describe_panel(panel));
    }
    for finding in &review.findings {
        text += &format!("\n{finding}");
    }
    for warning in &review.warnings {
        text += &format!("\nWarning: {}.", printable(warning, 1000));
    }
    text
}

fn describe_stacking(emission: &Emission) -> &'static str {
    if emission.stacks {
        "Gains stack: a winner's patch becomes public as it takes the lead, and later patches are \
         merged onto it. To keep winners private, set `emission.stacks = false`."
    } else {
        "Gains do not stack: no win makes a patch public, and each must beat the leader's alone."
    }
}

pub(super) fn describe_reach(reach: &Reach) -> String {
    let gain = match reach.smallest_detectable_gain {
        Some(gain) => format!("{:.1}%, which takes the lead 95 times in 100", gain * 100.0),
        None => "none, since the noise is too great for these rules".into(),
    };
    let source = if reach.is_calibrated {
        "as calibrated"
    } else {
        "the start limit, since none is calibrated"
    };
    let with_stacking = if reach.stacks {
        "That counts a race merged, a race as it was written, and an inquiry if it wins and then \
         breaks the leader's tree.\n"
    } else {
        ""
    };
    format!(
        "Smallest detectable gain: {gain}.\n\
         A usual verdict, of one challenger against a leader: {} with no gain, \
         and {} with that gain.\n\
         Hours per verdict in a full round: {:.2} with that gain ({:.0} starts), \
         {:.2} with none ({:.0} starts).\n\
         Those count {:.0} s a start ({source}). \
         Only the usual verdict counts starts that fill caches.\n\
         The worst patch costs at most {} for its verdict, if every start runs to its time limits.\n\
         {with_stacking}\
         If it wins, its retimings cost at most {} more until its credit has settled.\n\
         It races again only if another patch's turn, win or eviction, or a fault of the host or the \
         baseline, sends it back.",
        describe_cost(reach.usual_verdict.with_no_gain),
        describe_cost(reach.usual_verdict.with_a_gain),
        reach.hours_per_verdict,
        reach.starts_per_verdict,
        reach.hours_with_no_gain,
        reach.starts_with_no_gain,
        reach.seconds_per_start,
        describe_cost(reach.worst_patch),
        describe_cost(reach.worst_retimings),
    )
}

fn describe_cost(cost: Cost) -> String {
    format!(
        "{:.2} GPU hours ({:.0} starts)",
        cost.gpu_hours, cost.starts
    )
}

fn describe_burn(emission: &Emission, examples: &[Burn; 3]) -> String {
    let mut text =
        String::from("Emission burnt, if no other campaign pays: 100% until a patch leads;");
    if emission.rule == EmissionRule::Leader {
        // A leader's share does not depend on its gain, so one example stands for all.
        return text + &burn_line("a leader", &examples[0], emission);
    }
    for burn in examples {
        let case = format!("a gain of {:.0}%", burn.gain * 100.0);
        text += &burn_line(&case, burn, emission);
    }
    text
}

fn burn_line(case: &str, burn: &Burn, emission: &Emission) -> String {
    format!(
        "\n  with {case}: {:.1}% at first, and {:.1}% after {} blocks",
        burn.at_first * 100.0,
        burn.after_decay * 100.0,
        emission.decay_blocks
    )
}

/// The chain multiplies the subnet's share of all TAO emission by the part of its miners' emission
/// that is not burnt.
fn describe_cost_of_burning(emission: &Emission, burn: &Burn) -> String {
    let rule_of_the_chain =
        "Burning costs the subnet TAO: the chain cuts its share of TAO emission by the share burnt";
    if emission.remainder == Remainder::Earners {
        return format!("{rule_of_the_chain}. This campaign gives the remainder to its earners.");
    }

    let gain = burn.gain * 100.0;
    let at_first = (1.0 - burn.at_first) * 100.0;
    let later = (1.0 - burn.after_decay) * 100.0;
    format!(
        "{rule_of_the_chain}. After a gain of {gain:.0}% it keeps at most {at_first:.1}% of that TAO, \
         and later {later:.1}%. With `emission.remainder = \"earners\"`, \
         the remainder goes to the winners in place of being burnt."
    )
}
