//! Every payment rule, at its edges.

#![allow(clippy::unwrap_used)]

use scrutineer_chain_types::{CitedPayment, CommitmentEvent, PaymentFault, Transfer, Usage};
use scrutineer_config::{Account, BlockNumber, Campaign, Hotkey, Position, Rao};

const HOTKEY: Account = Account([1; 32]);
const COLDKEY: Account = Account([2; 32]);
const STRANGER: Account = Account([3; 32]);
/// From block 100, when the campaign opens.
const FIRST_FEE: Rao = Rao(150_000_000);
/// From block 200.
const SECOND_FEE: Rao = Rao(500_000_000);

fn campaign() -> Campaign {
    Campaign::parse(
        include_str!("../../../config/tests/format-2.toml"),
        "sample".as_ref(),
    )
    .unwrap()
}

fn at(block: u64, extrinsic: u32) -> Position {
    Position {
        block: BlockNumber(block),
        extrinsic,
    }
}

fn transfer(position: Position) -> Transfer {
    Transfer {
        position,
        event: 0,
        from: COLDKEY,
        to: campaign().fees[0].recipient,
        amount: SECOND_FEE,
    }
}

fn prove_in(
    campaign: &Campaign,
    committed: Position,
    cited: Option<Position>,
    transfers: &[(Transfer, Usage)],
) -> Result<Option<u32>, PaymentFault> {
    let commitment = CommitmentEvent {
        position: committed,
        event: 9,
        hotkey: Hotkey(HOTKEY),
        coldkey: COLDKEY,
        payload: Vec::new(),
    };
    CitedPayment {
        campaign,
        commitment: &commitment,
        cited,
    }
    .prove(transfers)
    .map(|paid| paid.map(|transfer| transfer.event))
}

fn prove(committed: Position, sent: Transfer) -> Result<Option<u32>, PaymentFault> {
    prove_in(
        &campaign(),
        committed,
        Some(sent.position),
        &[(sent, Usage::Unused)],
    )
}

#[test]
fn a_payment_must_come_strictly_before_the_commitment() {
    assert_eq!(prove(at(300, 5), transfer(at(299, 9))), Ok(Some(0)));
    assert_eq!(prove(at(300, 5), transfer(at(300, 4))), Ok(Some(0)));
    for late in [at(300, 5), at(300, 6), at(301, 0)] {
        assert_eq!(
            prove(at(300, 5), transfer(late)),
            Err(PaymentFault::AfterCommitment(late))
        );
    }
}

#[test]
fn a_payment_must_be_neither_before_the_opening_nor_too_old() {
    assert_eq!(
        prove(at(300, 1), transfer(at(99, 1))),
        Err(PaymentFault::BeforeCampaign(BlockNumber(100)))
    );
    assert_eq!(prove(at(7300, 1), transfer(at(100, 1))), Ok(Some(0)));
    assert_eq!(
        prove(at(7301, 1), transfer(at(100, 1))),
        Err(PaymentFault::TooOld {
            age: 7201,
            limit: 7200
        })
    );
}

#[test]
fn the_cited_extrinsic_must_pay_the_recipient_from_the_hotkey_or_its_coldkey() {
    let committed = at(300, 1);
    let good = transfer(at(250, 1));
    assert_eq!(
        prove_in(
            &campaign(),
            committed,
            Some(at(250, 2)),
            &[(good, Usage::Unused)]
        ),
        Err(PaymentFault::NotFound(at(250, 2)))
    );
    assert_eq!(
        prove(
            committed,
            Transfer {
                to: STRANGER,
                ..good
            }
        ),
        Err(PaymentFault::WrongRecipient(good.to))
    );
    assert_eq!(
        prove(
            committed,
            Transfer {
                from: STRANGER,
                ..good
            }
        ),
        Err(PaymentFault::WrongPayer(STRANGER))
    );
    assert_eq!(
        prove(
            committed,
            Transfer {
                from: HOTKEY,
                ..good
            }
        ),
        Ok(Some(0))
    );
}

#[test]
fn the_fee_is_the_one_in_force_when_it_was_paid() {
    let paying = |block, amount| {
        prove(
            at(300, 1),
            Transfer {
                amount,
                ..transfer(at(block, 1))
            },
        )
    };
    assert_eq!(paying(199, FIRST_FEE), Ok(Some(0)));
    assert_eq!(
        paying(200, FIRST_FEE),
        Err(PaymentFault::BelowFee {
            paid: FIRST_FEE,
            fee: SECOND_FEE
        })
    );
    assert!(matches!(
        paying(200, Rao(SECOND_FEE.0 - 1)),
        Err(PaymentFault::BelowFee { .. })
    ));
    assert_eq!(paying(200, Rao(u64::MAX)), Ok(Some(0)));
}

#[test]
fn a_free_period_needs_no_payment_and_cannot_be_cited_later() {
    let mut campaign = campaign();
    campaign.fees[0].amount = Rao(0);
    assert_eq!(prove_in(&campaign, at(150, 1), None, &[]), Ok(None));
    assert_eq!(
        prove_in(&campaign, at(200, 1), None, &[]),
        Err(PaymentFault::Missing(SECOND_FEE))
    );
    let token = Transfer {
        amount: Rao(1),
        ..transfer(at(150, 1))
    };
    let outcome = prove_in(
        &campaign,
        at(200, 1),
        Some(token.position),
        &[(token, Usage::Unused)],
    );
    assert!(matches!(outcome, Err(PaymentFault::BelowFee { .. })));
}

#[test]
fn each_transfer_of_a_batch_pays_for_one_patch() {
    let batch = |usages: [Usage; 2]| {
        let nth = |event| Transfer {
            event,
            ..transfer(at(250, 1))
        };
        let transfers = [
            (
                Transfer {
                    to: STRANGER,
                    ..nth(0)
                },
                Usage::Unused,
            ),
            (nth(1), usages[0]),
            (nth(2), usages[1]),
        ];
        prove_in(&campaign(), at(300, 1), Some(at(250, 1)), &transfers)
    };
    assert_eq!(batch([Usage::Unused, Usage::Unused]), Ok(Some(1)));
    assert_eq!(batch([Usage::OtherPatch, Usage::Unused]), Ok(Some(2)));
    assert_eq!(batch([Usage::Unused, Usage::SamePatch]), Ok(Some(2)));
    assert_eq!(
        batch([Usage::OtherPatch, Usage::OtherPatch]),
        Err(PaymentFault::AlreadyUsed)
    );
}
