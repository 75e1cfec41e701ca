//! What a winner is worth.

use super::*;

impl Table {
    fn price(&mut self, seat: u8, submission: SubmissionId, amount: u64) {
        let price = price(amount);
        self.say(seat, [Statement::Price { submission, price }]);
    }

    fn amount(&self) -> u64 {
        self.panel.winners[0].price().amount
    }
}

#[test]
fn the_credit_is_the_median_or_the_lower_of_the_middle_two() {
    for (amounts, median) in [(&[9, 5, 1000][..], 9), (&[9, 0, 5], 5), (&[1, 7, 5, 9], 5)] {
        let mut table = Table::of(amounts.len() as u8);
        let findings = Vec::from_iter(amounts.iter().copied().map(faster));
        table.vote(FIRST, &findings, &[]);
        assert_eq!(table.amount(), median);
    }
}

#[test]
fn a_seat_that_has_not_timed_a_winner_backs_its_present_credit() {
    let mut table = Table::of(3);
    table.vote(FIRST, &[faster(5), faster(5), NO_GAIN], &[]);
    table.price(2, FIRST, 0);
    assert_eq!(table.amount(), 5);
    table.price(3, FIRST, 4);
    assert_eq!(table.amount(), 4);
}

#[test]
fn two_liars_raise_no_credit_though_they_are_most_of_its_backers_or_of_the_alive() {
    let mut table = Table::of(5);
    let findings = [faster(1000), faster(1000), faster(5), NO_GAIN, NO_GAIN];
    table.vote(FIRST, &findings, &[]);
    assert_eq!(table.amount(), 5);

    table.wait(1, &[1, 2, 3]);
    assert_eq!(table.amount(), 5);
}

#[test]
fn the_lead_falls_back_once_the_median_takes_it_from_the_newest_winner() {
    let mut table = Table::of(3);
    for submission in [FIRST, SECOND] {
        table.vote(submission, &[faster(5), faster(5), faster(5)], &[]);
    }
    table.price(1, SECOND, 0);
    assert_eq!(table.leader(), Some(SECOND));
    table.price(2, SECOND, 0);
    assert_eq!(table.leader(), Some(FIRST));
}

#[test]
fn later_reports_do_not_change_the_standing_at_a_block() {
    let mut table = Table::of(3);
    table.vote(FIRST, &[faster(5), faster(5), faster(5)], &[]);
    let block = BlockNumber(table.block - 1);
    let standing = table.panel.standing_at(block);

    table.price(1, FIRST, 8);
    table.price(2, FIRST, 8);
    table.vote(SECOND, &[faster(5), faster(5), faster(5)], &[]);
    assert_eq!(table.amount(), 8);
    assert_eq!(table.panel.standing_at(block), standing);

    let just_before = table.panel.standing_at(BlockNumber(block.0 - 1));
    assert_eq!(just_before.unwrap().winners, []);
}
