//! Plays one script, block by block, until every patch has its verdict.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::chain::Chain;
use crate::liar::Liar;
use crate::referee::Referee;
use crate::script::{CALM, PATIENCE, Script, TEMPO};
use crate::tally::Tally;
use crate::validator::Validator;

/// Every patch has its verdict by then, or the history has stalled. Each new leader voids the other
/// ballots, so the waits for several unreachable patches can come one after another.
const LAST_BLOCK: u64 = CALM + 60 * PATIENCE;

struct World<'a> {
    script: &'a Script,
    chain: Chain,
    referee: Referee<'a>,
    validators: Vec<Validator<'a>>,
    liars: Vec<Liar<'a>>,
}

pub fn play(script: &Script) -> Tally {
    let mut world = World::new(script);
    while world.chain.head() < CALM || !world.referee.is_all_decided() {
        assert!(
            world.chain.head() < LAST_BLOCK,
            "it has stalled: {:?}",
            world.referee.ledger.stored_panel.ballots
        );
        world.pass(PATIENCE / 2);
    }
    // So that the last verdict is paid.
    world.pass(TEMPO);

    world.compare_the_panels();
    world.referee.tally
}

impl<'a> World<'a> {
    fn new(script: &'a Script) -> Self {
        let rng = |stream: usize| {
            let mut rng = ChaCha8Rng::seed_from_u64(script.seed);
            rng.set_stream(stream as u64 + 1);
            rng
        };
        let mut validators = Vec::new();
        let mut liars = Vec::new();
        for (number, role) in script.roles.iter().enumerate() {
            match role.lie {
                Some(lie) => liars.push(Liar::new(script, number, lie, rng(number))),
                None => validators.push(Validator::new(script, number, rng(number))),
            }
        }
        Self {
            script,
            chain: Chain::new(script, rng(script.roles.len())),
            referee: Referee::new(script),
            validators,
            liars,
        }
    }

    fn pass(&mut self, blocks: u64) {
        for _ in 0..blocks {
            self.chain.author(self.script);
            self.referee.read_the_head(&self.chain);
            for liar in &mut self.liars {
                liar.pass_a_block(&mut self.chain, &mut self.referee);
            }
            for validator in &mut self.validators {
                validator.pass_a_block(&mut self.chain, &mut self.referee);
            }
        }
    }

    /// Even a validator that has been down for good catches up first.
    fn compare_the_panels(&mut self) {
        for validator in &mut self.validators {
            while validator.ledger.cursor <= self.chain.head() {
                validator.read(&self.chain, &mut self.referee);
            }
            assert_eq!(
                validator.ledger.stored_panel,
                self.referee.ledger.stored_panel
            );
        }
    }
}
