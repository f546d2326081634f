//! Finds groups of users who work alike, and fits their classifiers.
