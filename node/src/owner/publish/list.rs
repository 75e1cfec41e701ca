//! The list that is to be published, and the one that it follows.

use std::path::Path;

use scrutineer_chain::ListPointer;
use scrutineer_config::{BlockNumber, Campaign, Digest};
use scrutineer_protocol::lists::{Link, ListError, list_of};

use super::{Manifest, Place};
use crate::remote::lists::ListReader;

/// The list that a new one follows. That is the list in force, which is not the newest if
/// validators have refused that one.
pub(super) struct Past {
    pub link: Option<Link>,
    pub campaigns: Result<Vec<Campaign>, ListError>,
}

impl Past {
    /// `newest` is the list that the chain names, with the block of its commitment.
    pub async fn read(
        reader: &mut ListReader<'_>,
        newest: Option<(ListPointer, BlockNumber)>,
    ) -> Self {
        let Some((pointer, block)) = newest else {
            return Self {
                link: None,
                campaigns: Ok(Vec::new()),
            };
        };

        let link_to_newest = Link::to(&pointer, block);
        match reader.history(pointer, block).await {
            Ok(history) => {
                if let Some(warning) = &history.warning {
                    tracing::warn!("{warning}");
                }
                let edition = history.in_force;
                Self {
                    link: Some(Link::to(&edition.pointer, edition.block)),
                    campaigns: edition.campaigns(Path::new("")),
                }
            }
            Err(error) => Self {
                link: Some(link_to_newest),
                campaigns: Err(error),
            },
        }
    }
}

pub(super) struct NextList {
    pub text: String,
    pub pointer: ListPointer,
    /// The block since which this very list is on chain, if it is.
    pub published_at: Option<BlockNumber>,
}

impl NextList {
    /// The `newest` list again if nothing has changed, and otherwise one that names `previous`.
    pub async fn of(
        reader: &mut ListReader<'_>,
        place: &Place,
        manifests: &[Manifest],
        newest: Option<(ListPointer, BlockNumber)>,
        previous: Option<Link>,
    ) -> Self {
        if let Some((pointer, block)) = newest {
            // Made with the newest list's own link, the same manifests give the same hash.
            let its_previous = reader.previous_of(&pointer).await.unwrap_or_default();
            let is_first = its_previous.is_none();
            let remade = Self::new(place, its_previous, manifests);
            if remade.pointer == pointer {
                return Self {
                    published_at: Some(block),
                    ..remade
                };
            }
            // A first list has no past to keep, so it moves to another URL as it is.
            if is_first && remade.pointer.hash == pointer.hash {
                return remade;
            }
        }
        Self::new(place, previous, manifests)
    }

    fn new(place: &Place, previous: Option<Link>, manifests: &[Manifest]) -> Self {
        let text = list_of(place.netuid, previous, manifests);
        let hash = Digest::of(&text);
        Self {
            text,
            pointer: ListPointer {
                hash,
                url: place.url_of(hash),
            },
            published_at: None,
        }
    }
}
