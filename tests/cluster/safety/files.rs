//! Ordinary files, as people save them.
