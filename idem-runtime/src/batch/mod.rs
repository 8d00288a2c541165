//! Many calls in few transactions, with the outcomes that they would have had one by one.

mod group;
mod member;
mod others;
mod run;
