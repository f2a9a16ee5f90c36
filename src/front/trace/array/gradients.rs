//! Takes the gradients of one scalar in several arrays together, so that they share one pass each way.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::derivative::derived;
use super::node::{Node, Origin};
use crate::error::Result;
use crate::limits::MAX_PARAMETERS;

/// The nodes that some are made from, and themselves, each after its operands.
fn ancestors<'a>(roots: impl IntoIterator<Item = &'a Arc<Node>>) -> Vec<&'a Arc<Node>> {
    let (mut order, mut seen) = (Vec::new(), FxHashSet::default());
    for root in roots {
        let mut pending = vec![(root, 0)];
        while let Some((node, next)) = pending.pop() {
            match node.operands.get(next) {
                _ if next == 0 && !seen.insert(Arc::as_ptr(node)) => {}
                Some(operand) => pending.extend([(node, next + 1), (operand, 0)]),
                None => order.push(node),
            }
        }
    }
    order
}

/// Pairs of a gradient that the outputs need, and the part of a joint one that stands for it.
pub(super) fn joint_gradients<'a>(
    outputs: &[&'a Arc<Node>],
) -> Result<Vec<(&'a Arc<Node>, Arc<Node>)>> {
    let (mut groups, mut positions) =
        (Vec::<(&Arc<Node>, Vec<&Arc<Node>>)>::new(), FxHashMap::default());
    for node in ancestors(outputs.iter().copied()) {
        if let Origin::Derived(_, _, Some(value)) = &node.origin {
            let at = *positions.entry(Arc::as_ptr(value)).or_insert(groups.len());
            groups.extend((at == groups.len()).then(|| (value, Vec::new())));
            groups[at].1.push(node);
        }
    }
    let mut pairs = Vec::new();
    for (value, mut gradients) in groups.into_iter().filter(|group| group.1.len() > 1) {
        // Holding one point fixed would cut the paths from another that it is made from.
        let mut excluded = FxHashSet::from_iter(
            ancestors(gradients.iter().flat_map(|gradient| &gradient.operands[0].operands))
                .into_iter()
                .map(Arc::as_ptr),
        );
        gradients.retain(|gradient| excluded.insert(Arc::as_ptr(&gradient.operands[0])));
        for gradients in gradients.chunks(MAX_PARAMETERS).filter(|some| some.len() > 1) {
            let points = Vec::from_iter(gradients.iter().map(|gradient| &gradient.operands[0]));
            let joint = derived(
                "grad",
                "grad(f)(x)",
                value,
                &points,
                None,
                Vec::new(),
                gradients[0].place.clone(),
            )?;
            for (at, &gradient) in gradients.iter().enumerate() {
                let origin = Origin::Apply("grad".into(), format!(";|all| all.{at}").into());
                let part = Node {
                    origin,
                    operands: vec![joint.clone()],
                    shape: gradient.shape.clone(),
                    place: gradient.place.clone(),
                };
                pairs.push((gradient, Arc::new(part)));
            }
        }
    }
    Ok(pairs)
}
