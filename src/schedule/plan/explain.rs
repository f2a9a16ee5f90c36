//! Says which tensors a plan keeps in memory, and why.

use std::fmt::Write;

use super::{Action, Buffer, Schedule};

impl Schedule {
    fn explain_actions(&self, actions: &[Action], text: &mut String) {
        for action in actions {
            action.bodies().iter().for_each(|body| self.explain_actions(&body.actions, text));
            let Action::Acquire(tensor, _) = *action else { continue };
            let program = &self.program;
            let buffer = match self.buffers[&tensor] {
                Buffer::Output(position) => format!("is output {position}"),
                Buffer::Tile(_) => "is stored one tile at a time".into(),
                Buffer::InPlace(old) => {
                    format!("is stored in place of {}", program.tensor_label(old))
                }
                Buffer::Scratch | Buffer::Passed => "is stored".into(),
            };
            let reason = match program.tensors[tensor].stays {
                _ if matches!(self.buffers[&tensor], Buffer::Output(_)) => String::new(),
                Some(reason) => format!(", because {reason}"),
                None => ", as a copy or a part that the loops need".into(),
            };
            let _ = writeln!(
                text,
                "  {}: {} {buffer}{reason}",
                program.tensor_label(tensor),
                program.shape_text(tensor)
            );
        }
    }

    /// The loops, each tensor that has memory, and the costs that the user may be able to avoid.
    pub fn explain(&self) -> String {
        let mut text = format!("loops:\n{self}\ntensors in memory:\n");
        self.routines
            .iter()
            .for_each(|routine| self.explain_actions(&routine.1.actions, &mut text));
        self.explain_actions(&self.actions, &mut text);
        if !self.host.reasons.is_empty() {
            text += "\nsteps on the host:\n";
        }
        for (place, subject, obstacle) in &self.host.reasons {
            let _ = writeln!(
                text,
                "  {}{subject}, because {obstacle}",
                place.line().map_or(String::new(), |line| line + ": ")
            );
        }
        let costs = self.avoidable_costs();
        if !costs.is_empty() {
            let _ =
                writeln!(text, "\ncosts that another text may avoid:\n  {}", costs.join("\n  "));
        }
        text
    }
}
