//! Events as the bytes that arrived: checking, reading and reshaping them.
