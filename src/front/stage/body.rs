//! Stages the body of a function for one call: its parameters, its statements and its result.

use super::blocks::{Frame, caught};
use super::instance::Site;
use super::{Flow, Item, Stager};
use crate::error::{Place, error, list};
use crate::front::syntax::{Term, TermKind, Type};
use crate::world;

impl Stager<'_> {
    /// Stages the body in a frame of its own. The result is `Never` if no path returns.
    pub(super) fn enter(&mut self, site: &Site<'_>, inputs: &Item) -> Flow<Item> {
        let (name, nesting) = (&site.overload.name, self.program.caps.nesting);
        if self.frames.len() > nesting {
            let error = error!(Limit, "calls nest deeper than the limit of {nesting}, at `{name}`");
            return Err(error.with_help("a recursion must come back to the same types").into());
        }
        let (depth, (captures, args)) =
            (self.open.len(), inputs.parts().split_first().expect("the captures come first"));
        self.push_frame(
            Frame::of_call(site.function.clone(), site.key.clone()),
            site.function.slots,
        );
        let result = self.body(site, captures, args).inspect_err(|_| self.unwind(depth));
        self.pop_frame();
        result.map_err(|stop| {
            let types = || {
                Some(list(args.iter().map(|arg| self.arg_type(arg))))
                    .filter(|types| types.len() < 80)
                    .unwrap_or("..".into())
            };
            // An operation on arrays is a function that stands where it is called.
            if site.function.name.place.is_same_line(site.place)
                || matches!(site.overload.body, world::Body::Written(_))
            {
                return stop;
            }
            stop.map(|error| error.called_from(site.place, format!("in `{name}({})`", types())))
        })
    }

    fn body(
        &mut self,
        Site { function, place, .. }: &Site<'_>,
        captures: &Item,
        args: &[Item],
    ) -> Flow<Item> {
        let depth = self.open.len();
        for ([_, slot], item) in function.captures.iter().zip(captures.parts()) {
            self.set(self.variable(*slot), item.clone());
        }
        if !function.generics.is_empty() {
            let (params, types) = (
                world::Params::of(function),
                args.iter().map(|arg| self.arg_type(arg)).collect::<Vec<_>>(),
            );
            for (position, generic) in function.generics.iter().enumerate() {
                self.set(
                    self.variable(generic.slot),
                    params.generic(position, &types).map_or(Item::Unset, Item::Type),
                );
            }
        }
        // An extent may name a parameter that comes later.
        let fixed = function.params.len() - usize::from(function.is_variadic);
        let mut order: Vec<_> = function.params.iter().enumerate().collect();
        order.sort_by_key(|&(at, _)| !matches!(args.get(at), Some(Item::Scalar(_))) || at == fixed);
        for (at, (pattern, ty)) in order {
            let subject = || format!("`{}` of `{}`", pattern.name(), function.name.name);
            // An error at run time has one place, and for a wrong extent the call says more.
            let is_sized = matches!(ty, Type::Array(..)) && !matches!(place, Place::Unknown);
            let mut conform = |arg: &Item| {
                self.conform(
                    arg.clone(),
                    ty,
                    &subject,
                    if is_sized { place } else { pattern.place() },
                )
            };
            if at < fixed {
                let item = conform(&args[at])?;
                self.declare(pattern, &item, Some(ty))?;
            } else {
                let rest = Item::tuple(args[at..].iter().map(conform).collect::<Flow<Vec<_>>>()?)?;
                self.declare(pattern, &rest, None)?;
            }
        }
        caught(self.give_back(&function.body).map(|()| Item::Never))?;
        let result = self.frame().result();
        self.settle(depth, Item::Never, Some(result))?;
        Ok(self.get(result).clone().valid()?)
    }

    /// Sets the result of the function.
    pub(super) fn give_back(&mut self, value: &Term) -> Flow<()> {
        let (item, function) =
            (self.term(value)?, self.frame().function.clone().expect("only a function returns"));
        let place = match &value.kind {
            TermKind::Block(block) => block.value.as_ref().map_or(&value.place, |last| &last.place),
            _ => &value.place,
        };
        let item = self.conform(
            item,
            &function.result,
            &|| format!("the result of `{}`", function.name.name),
            place,
        )?;
        self.set(self.frame().result(), item);
        Ok(())
    }
}
