//! What a subnet pays its miners, and what its alpha is worth, as the runtime works them out.

use crate::state::{Query, State};
use crate::{ChainError, Client, names};

const RAO_PER_ALPHA: f64 = 1e9;
/// Of what the owner's cut leaves, miners get this, and validators the rest.
const MINERS_PART: f64 = 0.5;
/// The pool's weights are in parts of this.
const WHOLE_WEIGHT: f64 = 1e18;

/// A subnet's pay at the newest finalized block. It is for display, and decides no weight.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct SubnetEmission {
    /// The alpha that each mechanism's miners share in a block.
    by_mechanism: Vec<f64>,
    /// The pool's price, before any sale moves it. `None` if the pool is empty, or the runtime has
    /// another kind of pool.
    pub tao_per_alpha: Option<f64>,
}

impl SubnetEmission {
    /// It is zero for a mechanism that the subnet does not have.
    pub fn miners_alpha_per_block(&self, mechanism: u8) -> f64 {
        let alpha = self.by_mechanism.get(usize::from(mechanism));
        alpha.copied().unwrap_or(0.0)
    }
}

impl Client {
    pub async fn emission(&self) -> Result<SubnetEmission, ChainError> {
        let netuid = self.settings.netuid;
        self.read_head(|mut state| async move {
            let of_subnet = [
                names::ALPHA_EMISSION,
                names::OWNER_CUT_ENABLED,
                names::MECHANISM_COUNT,
                names::MECHANISM_SPLIT,
                names::POOL_TAO,
                names::POOL_ALPHA,
                names::POOL_TAO_WEIGHT,
            ];
            let mut queries = Vec::from(of_subnet.map(|item| Query::of_subnet(item, netuid)));
            queries.push(Query::new(names::OWNER_CUT));
            state.prefetch(queries).await?;

            let alpha = miners_alpha(&mut state, netuid).await?;
            let count = Query::of_subnet(names::MECHANISM_COUNT, netuid);
            let count: u8 = state.get(count).await?;
            let split = Query::of_subnet(names::MECHANISM_SPLIT, netuid);
            let split: Option<Vec<u16>> = state.get_if_known(split).await?;
            let parts = mechanisms_parts(count, split);

            Ok(SubnetEmission {
                by_mechanism: parts.into_iter().map(|part| part * alpha).collect(),
                tao_per_alpha: price(&mut state, netuid).await?,
            })
        })
        .await
    }
}

/// For all mechanisms together, in one block.
async fn miners_alpha(state: &mut State, netuid: u16) -> Result<f64, ChainError> {
    let emitted = Query::of_subnet(names::ALPHA_EMISSION, netuid);
    let emitted: u64 = state.get(emitted).await?;
    let cut: u16 = state.get(Query::new(names::OWNER_CUT)).await?;
    let takes_cut = Query::of_subnet(names::OWNER_CUT_ENABLED, netuid);
    let takes_cut: Option<bool> = state.get_if_known(takes_cut).await?;

    // An older runtime has no such switch, and always takes the cut.
    let owners_part = if takes_cut.unwrap_or(true) {
        fraction(cut)
    } else {
        0.0
    };
    Ok(emitted as f64 / RAO_PER_ALPHA * (1.0 - owners_part) * MINERS_PART)
}

/// With no split, the parts are equal. What a split leaves over goes to mechanism 0.
fn mechanisms_parts(count: u8, split: Option<Vec<u16>>) -> Vec<f64> {
    let Some(split) = split else {
        return vec![1.0 / f64::from(count); usize::from(count)];
    };

    let mut parts: Vec<f64> = split.into_iter().map(fraction).collect();
    parts.resize(usize::from(count), 0.0);
    let left_over = 1.0 - parts.iter().sum::<f64>();
    if let Some(first) = parts.first_mut() {
        *first += left_over.max(0.0);
    }
    parts
}

fn fraction(parts: u16) -> f64 {
    f64::from(parts) / f64::from(u16::MAX)
}

async fn price(state: &mut State, netuid: u16) -> Result<Option<f64>, ChainError> {
    let weight = Query::of_subnet(names::POOL_TAO_WEIGHT, netuid);
    let Some(weight) = state.get_if_known::<u64>(weight).await? else {
        return Ok(None);
    };
    let tao = Query::of_subnet(names::POOL_TAO, netuid);
    let tao: u64 = state.get(tao).await?;
    let alpha = Query::of_subnet(names::POOL_ALPHA, netuid);
    let alpha: u64 = state.get(alpha).await?;
    Ok(weighted_price(tao, alpha, weight as f64 / WHOLE_WEIGHT))
}

/// The ratio of the reserves, each over its weight. The two weights add up to 1.
fn weighted_price(tao: u64, alpha: u64, tao_weight: f64) -> Option<f64> {
    let price = (tao as f64 / tao_weight) / (alpha as f64 / (1.0 - tao_weight));
    price.is_finite().then_some(price)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mechanisms_share_equally_or_by_the_split_and_the_first_gets_what_is_left() {
        let percents = |count, split| -> Vec<f64> {
            let parts = mechanisms_parts(count, split).into_iter();
            parts.map(|part| (part * 100.0).round()).collect()
        };
        assert_eq!(percents(4, None), [25.0; 4]);
        assert_eq!(percents(2, Some(vec![13_107, 52_428])), [20.0, 80.0]);
        assert_eq!(percents(3, Some(vec![0, 13_107])), [80.0, 20.0, 0.0]);
        assert!(percents(0, None).is_empty());
    }

    #[test]
    fn the_price_follows_the_pools_weights_and_an_empty_pool_has_none() {
        assert_eq!(weighted_price(100, 400, 0.5), Some(0.25));
        assert!((weighted_price(100, 400, 0.25).unwrap() - 0.75).abs() < 1e-12);
        assert_eq!(weighted_price(100, 0, 0.5), None);
        assert_eq!(weighted_price(0, 0, 0.5), None);
    }
}
