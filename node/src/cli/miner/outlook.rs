//! Puts a patch's chance of leading and its expected pay into words. They end `check`'s report.

use crate::miner::outlook::{Amount, ExpectedPay, Outlook, Unknown};

pub(super) fn text(outlook: &Outlook) -> String {
    let mut text = String::new();
    if let Some((gain, chance)) = outlook.gain.zip(outlook.chance_of_leading) {
        text += &chance_text(gain, chance, outlook.seats);
    }
    if let Some(pay) = &outlook.pay {
        text += &pay_text(pay);
    }
    if let Some(unknown) = outlook.unknown {
        text += unknown_text(unknown);
        text.push('\n');
    }
    text
}

fn chance_text(gain: f64, chance: f64, seats: u8) -> String {
    let direction = if gain < 0.0 { "more" } else { "less" };
    // A few hundred trials cannot show that anything is certain.
    let chance = if chance < 0.01 {
        "under 1%".to_owned()
    } else if chance > 0.99 {
        "over 99%".to_owned()
    } else {
        format!("about {:.0}%", chance * 100.0)
    };
    let panel = if seats > 1 {
        format!(" before a panel of {seats}")
    } else {
        String::new()
    };
    format!(
        "Here it took {:.1}% {direction} time than the best so far. Its chance of leading{panel} \
         is {chance}.\n",
        gain.abs() * 100.0
    )
}

fn pay_text(pay: &ExpectedPay) -> String {
    let at_most = if pay.is_upper_bound { "at most " } else { "" };
    let mut text = String::new();
    if pay.if_it_leads.alpha > 0.0 {
        text += &format!(
            "If it leads and nobody wins after it, its first week earns {at_most}{}.\n",
            amount_text(&pay.if_it_leads)
        );
    }

    let against_the_fee = match (pay.fee_tao, pay.covers_the_fee) {
        (None, _) => "and there is no fee".to_owned(),
        (Some(fee), Some(false)) => format!("which is less than the fee of {fee} TAO"),
        (Some(fee), Some(true)) => format!("against a fee of {fee} TAO"),
        (Some(fee), None) => {
            format!("against a fee of {fee} TAO; the chain shows no price for alpha")
        }
    };
    text += &format!(
        "The expected pay is {at_most}{}, {against_the_fee}.\n",
        amount_text(&pay.expected)
    );
    text
}

fn amount_text(amount: &Amount) -> String {
    let alpha = format!("{:.1} alpha", amount.alpha);
    match amount.tao {
        Some(tao) => format!("{alpha} ({tao:.3} TAO)"),
        None => alpha,
    }
}

fn unknown_text(unknown: Unknown) -> &'static str {
    match unknown {
        Unknown::NotTimed => "Its chance of leading and its pay are not known until it is timed.",
        Unknown::NoValidatorAnswers => {
            "Its chance of leading and its pay are not known until a validator says who leads; \
             see --api."
        }
        Unknown::NotMerged => {
            "Its chance of leading and its pay are not known, since it ran without the leader's \
             code, and a validator would merge the two."
        }
        Unknown::NoChainNamed => {
            "Its pay and the fee are not known without a chain; add --network and --netuid."
        }
        Unknown::ChainNotRead => {
            "Its pay and the fee are not known, since the chain could not be read; see --network."
        }
        Unknown::CampaignClosed => {
            "It can earn nothing, since the campaign has closed; `scrutineer campaigns` lists \
             those that are open."
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_ends_with_the_standing_the_chance_and_the_pay_against_the_fee() {
        let amount = |alpha: f64| Amount {
            alpha,
            tao: Some(alpha / 100.0),
        };
        let pay = ExpectedPay {
            fee_tao: Some("0.5".parse().unwrap()),
            if_it_leads: amount(100.0),
            expected: amount(25.0),
            covers_the_fee: Some(false),
            is_upper_bound: false,
        };
        let outlook = Outlook {
            seats: 3,
            gain: Some(0.02),
            chance_of_leading: Some(0.25),
            pay: Some(pay),
            unknown: None,
        };
        assert_eq!(
            Vec::from_iter(text(&outlook).lines()),
            [
                "Here it took 2.0% less time than the best so far. Its chance of leading before a \
                 panel of 3 is about 25%.",
                "If it leads and nobody wins after it, its first week earns 100.0 alpha (1.000 \
                 TAO).",
                "The expected pay is 25.0 alpha (0.250 TAO), which is less than the fee of 0.5 TAO."
            ]
        );
    }

    #[test]
    fn no_chance_is_called_certain() {
        assert!(chance_text(0.3, 1.0, 1).ends_with("of leading is over 99%.\n"));
        assert_eq!(
            chance_text(-0.17, 0.0, 1),
            "Here it took 17.0% more time than the best so far. Its chance of leading is under \
             1%.\n"
        );
    }
}
