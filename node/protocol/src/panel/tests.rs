//! What reports do to a panel.
