//! The commands' defaults take nothing, lose nothing and show no secret.
