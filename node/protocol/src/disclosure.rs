//! Who may read what of a failure or an event. The ledger keeps everything, and `status` shows it
//! to the operator.

use std::path::Path;

use scrutineer_report::{Blame, Failure, Reason};

use crate::submission::{Event, Submission};

/// What a reader is shown besides the reason codes and the node's own sentences.
#[derive(Debug, Clone, Copy)]
pub struct Disclosure {
    /// File names, messages and whatever else a patch can choose. They are for its miner, until it
    /// is revealed. Where they could quote a winner that is still secret, they are for nobody.
    pub patch_words: bool,
    /// The gaps or latencies that a patch failed by. A patch could leak held-out prompts through
    /// the digits of these figures, and a winner's code could so leak the patch that it runs with.
    pub figures: bool,
}

/// Whose words a failure's detail holds.
enum Author {
    /// The node wrote them from the chain, the manifest or its own counts.
    Node,
    /// The node wrote them from what the patched engine answered.
    Measurement,
    /// The patch could have chosen them.
    Patch,
    /// They may name the host's paths, its registry, or prompts that are held out.
    Host,
}

/// A reason that is not listed here counts as the host's words if the host is to blame, and
/// otherwise as the patch's.
fn author_of(reason: Reason) -> Author {
    use Reason::*;
    match reason {
        MalformedCommitment
        | CampaignNotOpen
        | HotkeyBanned
        | BaselineMismatch
        | PaymentMissing
        | PaymentAfterCommitment
        | PaymentBeforeCampaign
        | PaymentTooOld
        | PaymentNotFound
        | PaymentWrongRecipient
        | PaymentWrongPayer
        | PaymentBelowFee
        | PaymentAlreadyUsed
        | UrlNotAllowed
        | UrlHotkeyMismatch
        | FetchFailed
        | PatchHashMismatch
        | DuplicatePatch
        | Deferred
        | BaselineDrift
        | AddsNothing
        | MergeFailed
        | LeaderFailing => Author::Node,
        NeedsRebase => Author::Patch,
        WrongOutput | LatencyCeiling => Author::Measurement,
        _ if reason.blame() == Blame::Host => Author::Host,
        _ => Author::Patch,
    }
}

/// Whether its detail is shown only with [`Disclosure::figures`].
pub fn has_figures(failure: &Failure) -> bool {
    matches!(author_of(failure.reason), Author::Measurement)
}

impl Disclosure {
    /// What anyone may read about any submission.
    pub const LEAST: Self = Self {
        patch_words: false,
        figures: false,
    };

    /// The failure whole, or its reason code alone if the reader may not see the detail.
    pub fn failure(self, failure: &Failure) -> Failure {
        let is_shown = match author_of(failure.reason) {
            Author::Node => true,
            Author::Measurement => self.figures,
            Author::Patch => self.patch_words,
            Author::Host => false,
        };
        if is_shown {
            failure.clone()
        } else {
            Failure::new(failure.reason, "")
        }
    }

    /// The event, less whatever the reader may not see.
    pub fn event(self, submission: &Submission, event: &Event) -> Event {
        let mut event = event.clone();
        match &mut event {
            Event::Rejected(failure)
            | Event::Disqualified(failure)
            | Event::InfraFailed(failure) => {
                *failure = self.failure(failure);
                hide_committed_url(failure, submission);
            }
            Event::SurfaceOk { files } if !self.patch_words => files.clear(),
            Event::ImagePushed {
                image_ref,
                registry,
                ..
            } => {
                *image_ref = digest_of(image_ref);
                *registry = None;
            }
            Event::Built {
                build_log,
                image_ref,
                image_tag,
            } => {
                *image_ref = digest_of(image_ref);
                build_log.clear();
                image_tag.clear();
            }
            _ => {}
        }
        event
    }
}

/// The URL may be a signed link to the patch.
fn hide_committed_url(failure: &mut Failure, submission: &Submission) {
    let Some(commitment) = &submission.commitment else {
        return;
    };
    // A commitment that was read from evidence has an empty URL, which would match everywhere.
    let url = &commitment.retrieval_url;
    if url.contains("://") {
        failure.detail = failure.detail.replace(url, "the committed URL");
    }
}

pub fn public_failure(failure: &Failure) -> Failure {
    Disclosure::LEAST.failure(failure)
}

pub fn public_event(submission: &Submission, event: &Event) -> Event {
    Disclosure::LEAST.event(submission, event)
}

/// An image's digest, without its registry. A patched image holds its patch, so nobody is told
/// where it is kept.
pub fn digest_of(image_ref: &str) -> String {
    image_ref.rsplit('@').next().unwrap_or_default().into()
}

/// A log's name, without the host's folders.
pub fn log_name(path: &str) -> String {
    Path::new(path)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

#[cfg(test)]
mod tests {
    use scrutineer_report::Diagnosis;

    use super::*;

    fn shows(disclosure: Disclosure, reason: Reason) -> bool {
        let failure = Failure::new(reason, "words").with_cause(Diagnosis::default());
        disclosure.failure(&failure) != Failure::new(reason, "")
    }

    #[test]
    fn a_patchs_words_go_to_its_miner_alone_and_a_hosts_to_nobody() {
        let miner = Disclosure {
            patch_words: true,
            figures: true,
        };
        for reason in [
            Reason::SyntaxError,
            Reason::PathDenied,
            Reason::ImportFailed,
            Reason::StartTimeout,
        ] {
            assert!(shows(miner, reason), "{reason}");
            assert!(
                !shows(
                    Disclosure {
                        patch_words: false,
                        ..miner
                    },
                    reason
                ),
                "{reason}"
            );
        }
        for reason in [
            Reason::HostFault,
            Reason::BaselineFailed,
            Reason::Interrupted,
        ] {
            assert!(!shows(miner, reason), "{reason}");
        }
        assert!(shows(Disclosure::LEAST, Reason::PaymentBelowFee));
    }

    #[test]
    fn figures_from_held_out_prompts_are_kept_from_the_miner_too() {
        for reason in [Reason::WrongOutput, Reason::LatencyCeiling] {
            assert!(shows(
                Disclosure {
                    patch_words: false,
                    figures: true
                },
                reason
            ));
            assert!(!shows(
                Disclosure {
                    patch_words: true,
                    figures: false
                },
                reason
            ));
        }
    }

    #[test]
    fn an_image_and_a_log_are_named_without_their_places() {
        assert_eq!(
            ["registry.invalid/x@sha256:ab", "sha256:ab"].map(digest_of),
            ["sha256:ab"; 2]
        );
        assert_eq!(
            ["/srv/logs/build.log", "build.log", ""].map(log_name),
            ["build.log", "build.log", ""]
        );
    }
}
