//! Makes docs/reference/dev-chain.md from the switches' doc comments.

use clap::{Command, CommandFactory, Subcommand};
use expect_test::expect_file;

use super::{Action, ChainFault, Change, EndpointFault, usage};

const INTRODUCTION: &str = r#"# The dev chain

<!-- `make reference` writes this page from chain/devnet/src/switch.rs. -->

[`scrutineer devnet`](commands.md#scrutineer-devnet) is a small imitation of Subtensor, for trying a
subnet on one machine. In Rust, `scrutineer_devnet::Devnet` starts the same chain inside a test.

## What it runs

It has one subnet, netuid 1. `//Alice` is its owner and validator at uid 0, and `//Bob`,
`//Charlie`, `//Dave` and `//Eve` have uids 1 to 4. The coldkey of `//Bob` is `//Bob//stash`, and so
on, and all ten accounts are funded. A block is final one block later, and a validator may send
weights once in five blocks. The state is in memory, so each run is a new chain.

It speaks the legacy JSON-RPC methods that subxt and Bittensor's Python SDK use. Give the SDK empty
`fallback_endpoints` and `archive_endpoints`, or it may turn to public ones.

It checks signatures, nonces and eras, and fails with the real names of errors. It refuses any call
but these:

- `Balances`: `transfer_keep_alive` and `transfer_allow_death`.
- `Utility`: `batch`, `batch_all` and `force_batch`.
- `Proxy`: `add_proxy` and `proxy`. Every proxy may make every call.
- `Multisig`: `as_multi`, `approve_as_multi` and `as_multi_threshold_1`.
- `Commitments`: `set_commitment`, and from runtime 493 `set_commitment_to`. Both take timelocked
  fields too.
- `SubtensorModule`: `burned_register`, and the plain and timelocked weight calls, with and without
  a mechanism.
- `MevShield`: `submit_encrypted`. It decrypts the transaction inside, and runs that straight after.

It differs from Subtensor in these ways:

- It opens timelocks with a drand key of its own. What the SDK timelocks to the real drand never
  opens here, so use `--commit-reveal off` for a validator that is written with the SDK.
- There is no staking call, and all of a hotkey's stake counts as its coldkey's. Its storage shows
  an emission of one alpha a block at a price of 0.01 TAO, but nobody is paid.
- The SDK's `metagraph` gives the keys, permits, stakes, commitments and consensus, the pool and the
  price of a uid, and zero for the rest.
- The MEV shield's key never changes. A transaction that is encrypted for another key is included
  and charged, and nothing comes of it.
- Each epoch stores `Consensus`, which is the share that half of the stake backs for each uid, and
  `ValidatorTrust`. While no validator has stake, all count alike. None ever counts as inactive, and
  a validator's weight for itself is kept.
- It has the real metadata of runtimes 439 and 461. A later runtime gets that of 461, with items
  added as Subtensor's source declares them: Null consensus from 474, and from 493 channel
  commitments and the limit on weight commits.

## With btcli

btcli's `wallet balance`, `wallet transfer`, `subnets metagraph` and `subnets register` work on it.
Always name the network, since btcli's default is mainnet. These commands use the wallets that
`scrutineer devnet --wallets wallets` writes:

```sh
btcli wallet balance --network ws://127.0.0.1:9944 --wallet-path wallets --wallet bob
btcli subnets metagraph 1 --network ws://127.0.0.1:9944
btcli wallet new-hotkey --wallet-path wallets --wallet bob --wallet-hotkey second
btcli subnets register --netuid 1 --network ws://127.0.0.1:9944 \
  --wallet-path wallets --wallet bob --wallet-hotkey second
```

A uid costs 0.1 TAO. btcli registers through the MEV shield, whose transactions live for eight
blocks, so a very small `--block-ms` can make one lapse.

btcli 11.1.0 ends every command with a traceback under typer 0.27.3 or later.
`pip install typer==0.27.1` mends that.

## Switches

A switch makes the chain fail or change, so that you can see how a node copes. This chain forgets
old blocks from the start, and loses timelocked weights from block 400 on:

```sh
scrutineer devnet --switch "keep-blocks 256" --switch "400 lose-reveals"
```

A switch is an optional block, a name and its values. Switches are thrown in the order given, each
as soon as its block is next. A key is an SS58 address or a URI such as `//Ferdie`, and an amount is
in TAO or alpha.

You can also throw a switch while the chain runs:

```sh
scrutineer devnet switch stake 1 500
scrutineer devnet switch silent --endpoint ws://127.0.0.1:9945
scrutineer devnet switch mend silent --endpoint ws://127.0.0.1:9945
scrutineer devnet switch "upgrade 493 --transaction-version 2"
```

The command ends once the switch has taken effect, and a change to the subnet is final by then. A
switch that begins with a block waits for it, and until then Ctrl-C takes it back.

A fault of the endpoint strikes only the address that you name, which may be the one in
`--fallback`. Switches get through even while that address is silent or lets nobody in. Put a switch
that has flags in quotes. The chain's own process opens a `--metadata` file, so give its whole path.
"#;

fn heading_of(switch: &Command) -> &'static str {
    let name = switch.get_name();
    if EndpointFault::has_subcommand(name) {
        "Faults of the endpoint"
    } else if ChainFault::has_subcommand(name) {
        "Faults of the chain"
    } else if Change::has_subcommand(name) {
        "Changes to the subnet"
    } else {
        "Other switches"
    }
}

fn entry(switch: &Command) -> String {
    let about = switch.get_long_about().or(switch.get_about());
    let about = about.expect("a switch has a doc comment").to_string();
    let paragraphs = about.split("\n\n").map(|it| it.trim_end_matches('.'));
    let effect = Vec::from_iter(paragraphs).join(". ");

    let mut text = format!("- `{}`: {effect}.\n", usage(switch));
    for flag in switch.get_arguments() {
        if let Some((name, help)) = flag.get_long().zip(flag.get_help()) {
            text += &format!("  - `--{name}`: {help}.\n");
        }
    }
    text
}

#[test]
fn the_page_of_the_dev_chain_is_up_to_date() {
    let action = Action::command();
    let switches = Vec::from_iter(action.get_subcommands());

    let mut page = INTRODUCTION.to_owned();
    for group in switches.chunk_by(|one, next| heading_of(one) == heading_of(next)) {
        page += &format!("\n### {}\n\n", heading_of(group[0]));
        page.extend(group.iter().copied().map(entry));
    }
    expect_file!["../../../../docs/reference/dev-chain.md"].assert_eq(&page);
}
