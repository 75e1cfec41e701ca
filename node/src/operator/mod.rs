//! What a validator's operator does.

pub(crate) mod submission_view;
