//! Words for the numbers with which Subtensor's transaction pool refuses a call.

/// Adds the meaning to a refusal that ends in a number that we know.
pub(crate) fn explained(refusal: String) -> String {
    let number = refusal
        .rsplit_once("Custom error: ")
        .and_then(|(_, number)| number.parse().ok());
    match number.and_then(meaning) {
        Some(meaning) => format!("{refusal} ({meaning})"),
        None => refusal,
    }
}

/// The numbers are those of Subtensor's `CustomTransactionError`.
fn meaning(number: u8) -> Option<&'static str> {
    Some(match number {
        0 => "the coldkey is about to be swapped",
        1 => "the stake is too low",
        2 => "the balance is too low",
        3 => "the subnet does not exist",
        4 => "the chain knows no such hotkey",
        5 => "there is too little stake to withdraw",
        6 => "the rate limit has not passed",
        7 => "the subnet has too little liquidity",
        8 => "the slippage is too high",
        9 => "such transfers are not allowed",
        10 => "the hotkey is not registered",
        11 => "the IP address is invalid",
        12 => "the rate limit for serving has not passed",
        13 => "the port is invalid",
        14 => "the largest amount allowed is zero",
        15 => "the reveal round has passed",
        16 => "there is no such commit",
        17 => "the commit cannot be revealed in this block",
        18 => "the lists differ in length",
        19 => "the hotkey is not registered on the subnet",
        20 => "the rate limit for linking an EVM key has not passed",
        21 => "a swap of the coldkey is in dispute",
        22 => "the account behind the proxy is invalid",
        23 => "the shielded transaction cannot be read",
        24 => "the shielded transaction names the wrong key",
        25 => "the coldkey does not own the hotkey",
        26 => "the delegate's take is too low",
        27 => "the delegate's take is too high",
        255 => "the call breaks a rule that has no number of its own",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    fn explained(number: u16) -> String {
        super::explained(format!("Invalid Transaction: Custom error: {number}"))
    }

    #[test]
    fn the_pools_numbers_are_put_into_words() {
        assert!(explained(1).ends_with("1 (the stake is too low)"));
        assert!(explained(3).ends_with("3 (the subnet does not exist)"));
        assert!(
            (0..=27)
                .chain([255])
                .all(|number| explained(number).ends_with(')'))
        );
        assert!(explained(200).ends_with("200"));
    }
}
