//! Who takes the lead, and what that costs.

use crate::figures::Figures;
use crate::world::{FIRST, LEAD, Machine, Patch, USUAL, gaining, led_worlds, worlds};

const NEW: &str = "new";

fn rough_machines() -> Vec<(&'static str, Machine)> {
    let changed = |change: fn(&mut Machine)| {
        let mut machine = USUAL;
        change(&mut machine);
        machine
    };
    vec![
        ("the usual host", USUAL),
        ("0.1% noise", changed(|it| it.noise = 0.001)),
        ("4% noise", changed(|it| it.noise = 0.04)),
        ("1% drift a start", changed(|it| it.drift = 0.01)),
        ("tripled noise", changed(|it| it.staleness = 3.0)),
        ("lucky caches", changed(|it| it.cache_luck = Some(0.01))),
        ("heavy tails", changed(|it| it.has_heavy_tails = true)),
        ("20% slow starts", changed(|it| it.disturbed = 0.2)),
        ("very slow starts", changed(|it| it.most_disturbance = 1.5)),
    ]
}

/// For each of several such patches, whether it took the lead.
pub fn crownings(machine: Machine, patch: Patch, campaigns: u64) -> Vec<f64> {
    let mut crowned = Vec::new();
    for mut world in led_worlds(campaigns, machine) {
        for number in 0..5 {
            world.submit(&[(&format!("copy {number}"), patch)]);
            crowned.push(f64::from(!world.leads(FIRST)));
            if !world.leads(FIRST) {
                break;
            }
        }
    }
    crowned
}

#[test]
fn a_copy_of_the_leader_leads_at_most_once_in_a_thousand() {
    let mut figures = Figures::default();
    for (name, machine) in rough_machines() {
        let what = format!("a copy leads, with {name}");
        let crowned = crownings(machine, gaining(0.0), 100);
        figures.at_most_as_often(&what, 0.001, &crowned);
    }
    figures.assert_all_hold();
}

#[test]
fn a_gain_just_short_of_the_minimum_seldom_leads() {
    let mut figures = Figures::default();
    for (name, machine) in rough_machines() {
        // The whole of the minimum is promised only on a host that is as it was calibrated.
        let is_rough = machine.staleness > 1.0 || machine.disturbed > USUAL.disturbed;
        let target = if is_rough { 0.01 } else { 0.001 };
        let what = format!("a gain of 0.99% leads, with {name}");
        let crowned = crownings(machine, gaining(0.0099), 20);
        figures.at_most_as_often(&what, target, &crowned);
    }
    figures.assert_all_hold();
}

#[test]
fn a_patch_that_changes_nothing_seldom_takes_a_vacant_lead() {
    let mut figures = Figures::default();
    for (name, machine) in rough_machines() {
        let crowned = worlds(300, machine).map(|mut world| {
            world.submit(&[(NEW, gaining(-LEAD))]);
            f64::from(world.leads(NEW))
        });
        let what = format!("a no-op takes a vacant lead, with {name}");
        // With no leader, nothing cross-checks a baseline that is disturbed again and again.
        let target = if machine.disturbed > USUAL.disturbed {
            0.005
        } else {
            0.001
        };
        figures.at_most_as_often(&what, target, &Vec::from_iter(crowned));
    }
    figures.assert_all_hold();
}

#[test]
fn a_true_gain_leads_and_a_verdict_takes_few_starts() {
    let heavy_tails = Machine {
        has_heavy_tails: true,
        ..USUAL
    };
    let choosy_prompts = Machine {
        prompt_spread: 0.2,
        ..USUAL
    };
    let noisy = Machine {
        noise: 0.02,
        ..USUAL
    };
    let mut figures = Figures::default();
    for (what, machine, gain, rate, starts) in [
        ("a loss of 10%", USUAL, -0.1, 0.0, 7.0),
        ("no gain", USUAL, 0.0, 0.0, 5.0),
        ("a gain of 3%", USUAL, 0.0305, 0.97, 16.0),
        ("a gain of 10%", USUAL, 0.105, 0.98, 8.0),
        (
            "a gain of 5% under heavy tails",
            heavy_tails,
            0.05,
            0.95,
            16.0,
        ),
        (
            "a gain of 10% that prompts move",
            choosy_prompts,
            0.105,
            0.9,
            16.0,
        ),
        ("a gain of 10% at 2% noise", noisy, 0.105, 0.95, 18.0),
    ] {
        let mut costs = Vec::new();
        let mut crowned = Vec::new();
        for mut world in led_worlds(200, machine) {
            costs.push(world.submit(&[(NEW, gaining(gain))]));
            crowned.push(f64::from(world.leads(NEW)));
        }
        figures.at_least(&format!("{what} leads"), rate, &crowned);
        figures.at_most(&format!("{what} costs, in starts"), starts, &costs);
    }
    figures.assert_all_hold();
}

#[test]
fn challengers_that_wait_together_share_starts_and_the_earlier_owns_a_gain() {
    let copies = ["a", "b", "c", "d", "e"].map(|name| (name, gaining(0.0)));
    let costs = led_worlds(100, USUAL).map(|mut world| world.submit(&copies));
    let firsts = led_worlds(100, USUAL).map(|mut world| {
        world.submit(&[("earlier", gaining(0.05)), ("later", gaining(0.05))]);
        f64::from(world.leads("earlier"))
    });

    let mut figures = Figures::default();
    figures.at_most("five copies cost, in starts", 14.0, &Vec::from_iter(costs));
    figures.at_least(
        "the earlier of two equals leads",
        0.97,
        &Vec::from_iter(firsts),
    );
    figures.assert_all_hold();
}

#[test]
fn a_crash_of_the_host_disqualifies_nobody_and_a_broken_patch_is_out_in_four_starts() {
    let crashing = Machine {
        crashes: 0.01,
        ..USUAL
    };
    let wronged = led_worlds(300, crashing).map(|mut world| {
        world.submit(&[(NEW, gaining(0.0305))]);
        f64::from(world.is_disqualified(NEW))
    });
    let mut figures = Figures::default();
    let what = "an honest gain is disqualified, where 1% of starts crash";
    figures.at_most_as_often(what, 0.001, &Vec::from_iter(wronged));
    figures.assert_all_hold();

    let broken = Patch {
        crashes: 1.0,
        ..gaining(0.1)
    };
    let mut world = led_worlds(5, USUAL).next().unwrap();
    assert_eq!(world.submit(&[(NEW, broken)]), 4.0);
    assert!(world.is_disqualified(NEW));
}
