//! Equality, order, membership and looking up by key.

use std::cmp::Ordering;

use cel::common::ast::operators;

use super::{
    number::Number,
    time,
    value::{Budget, Outcome, Stop, Value, fail},
};
use crate::limits::JSON_NESTING;

#[derive(Clone, Copy, Debug)]
pub enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    pub fn of(operator: &str) -> Option<Self> {
        Some(match operator {
            operators::EQUALS => Self::Equal,
            operators::NOT_EQUALS => Self::Unequal,
            operators::LESS => Self::Less,
            operators::LESS_EQUALS => Self::AtMost,
            operators::GREATER => Self::Greater,
            operators::GREATER_EQUALS => Self::AtLeast,
            _ => return None,
        })
    }

    pub fn holds(self, left: &Value, right: &Value, budget: &mut Budget) -> Outcome<bool> {
        let accepts = match self {
            Self::Equal => return equal(left, right, 0, budget),
            Self::Unequal => return equal(left, right, 0, budget).map(|equal| !equal),
            Self::Less => Ordering::is_lt,
            Self::AtMost => Ordering::is_le,
            Self::Greater => Ordering::is_gt,
            Self::AtLeast => Ordering::is_ge,
        };
        match (order(left, right, budget)?, left, right) {
            (Some(order), ..) => Ok(accepts(order)),
            (_, Value::Null, _) | (_, _, Value::Null) => Err(Stop::Unknown),
            (_, Value::Double(nan), _) | (_, _, Value::Double(nan)) if nan.is_nan() => Err(Stop::Unknown),
            _ => fail(format!("cannot order {left} and {right}")),
        }
    }
}

/// `None` when the two have no order.
fn order(left: &Value, right: &Value, budget: &mut Budget) -> Outcome<Option<Ordering>> {
    let (shorter, longer) = (left.bytes().min(right.bytes()), left.bytes().max(right.bytes()));
    Ok(match (left, right) {
        (Value::Text(left), Value::Text(right)) => budget.spend_bytes(shorter).map(|()| Some(left.cmp(right)))?,
        (Value::Bytes(left), Value::Bytes(right)) => budget.spend_bytes(shorter).map(|()| Some(left.cmp(right)))?,
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        (Value::Duration(left), Value::Duration(right)) => Some(left.cmp(right)),
        (Value::Null, _) | (_, Value::Null) => None,
        (Value::Timestamp(_), _) | (_, Value::Timestamp(_)) => {
            budget.spend_bytes(longer)?;
            time::instant(left).zip(time::instant(right)).map(|(left, right)| left.cmp(&right))
        }
        _ => {
            budget.spend_bytes(4 * longer)?;
            Number::of(left).zip(Number::of(right)).and_then(|(left, right)| left.compare(right))
        }
    })
}

fn equal(left: &Value, right: &Value, depth: usize, budget: &mut Budget) -> Outcome<bool> {
    budget.spend(1)?;
    let nests = |value: &Value| matches!(value, Value::List(_) | Value::Map(_) | Value::Json(_));
    if !(nests(left) && nests(right)) {
        let both_null = matches!((left, right), (Value::Null, Value::Null));
        return Ok(both_null || order(left, right, budget)?.is_some_and(Ordering::is_eq));
    }
    if depth > JSON_NESTING {
        return fail(format!("the values nest deeper than the limit of {JSON_NESTING}"));
    }
    match (left.borrowed().open(budget)?, right.borrowed().open(budget)?) {
        (Value::List(left), Value::List(right)) if left.len() == right.len() => {
            for (left, right) in left.iter().zip(right.iter()) {
                if !equal(left, right, depth + 1, budget)? {
                    return Ok(false);
                }
            }
        }
        (Value::Map(left), Value::Map(right)) if left.len() == right.len() => {
            for (key, left) in left.iter() {
                match find(&right, key, depth + 1, budget)? {
                    Some(right) if equal(left, right, depth + 1, budget)? => {}
                    _ => return Ok(false),
                }
            }
        }
        _ => return Ok(false),
    }
    Ok(true)
}

fn find<'m, 'a>(
    entries: &'m [(Value<'a>, Value<'a>)],
    wanted: &Value,
    depth: usize,
    budget: &mut Budget,
) -> Outcome<Option<&'m Value<'a>>> {
    for (key, value) in entries {
        if equal(key, wanted, depth, budget)? {
            return Ok(Some(value));
        }
    }
    Ok(None)
}

/// `wanted in container`.
pub fn is_in(wanted: &Value, container: Value, budget: &mut Budget) -> Outcome<bool> {
    match container.open(budget)? {
        Value::List(items) => {
            for item in items.iter() {
                if equal(wanted, item, 0, budget)? {
                    return Ok(true);
                }
            }
            Ok(false)
        }
        Value::Map(entries) => Ok(find(&entries, wanted, 0, budget)?.is_some()),
        Value::Null => Err(Stop::Unknown),
        other => fail(format!("in needs a list or a map, not {other}")),
    }
}

/// `container[key]`, which is unknown when there is no such key or position.
pub fn index<'a>(container: Value<'a>, key: &Value, budget: &mut Budget) -> Outcome<Value<'a>> {
    budget.spend_bytes(key.bytes())?;
    match (container.open(budget)?, key) {
        (Value::Null, _) | (_, Value::Null) => Err(Stop::Unknown),
        (Value::Map(entries), _) => find(&entries, key, 0, budget)?.ok_or(Stop::Unknown)?.copy(budget),
        (Value::List(items), Value::Int(position)) => {
            usize::try_from(*position).ok().and_then(|position| items.get(position)).ok_or(Stop::Unknown)?.copy(budget)
        }
        (other, _) => fail(format!("cannot look up {key} in {other}")),
    }
}
