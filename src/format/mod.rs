//! Events as text: one file a format.
