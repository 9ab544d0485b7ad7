//! The tensors that belong to one layer, by what follows the layer's name.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use crate::raw::{Kind, Raw};

/// Where a layer's codes may be. Each but the first takes the place of the float model's tensor.
const MAINS: [&str; 4] = ["weight", "qweight", "weight_packed", "weight_blocks"];

/// A part with one of these in its name may say what the weights mean.
const TELLING: [&str; 8] =
    ["scale", "zero", "absmax", "quant", "g_idx", "SCB", "packed", "codebook"];
/// But not if it starts with one of these. They are for rounding the cache or a layer's output, which we don't.
const OF_OUTPUTS: [&str; 8] =
    ["output_", "k_scale", "v_scale", "q_scale", "kv_scale", "k_zero", "v_zero", "prob_scale"];
/// Likewise for rounding its input, unless there is one for each k, which would smooth it.
const OF_INPUTS: [&str; 5] = ["input_", "activation_", "act_scale", "scale_input", "qscale_act"];
/// Fewer scales than this aren't one for each k.
const LEAST_K: usize = 16;

pub struct Parts<'a> {
    /// Of `up.weight`, the key `qzeros` is `up.qzeros`. Of a name such as `experts.up`, which has no
    /// `weight`, the key `weight` is that tensor, and `weight_scales` is `experts.up_scales`.
    found: BTreeMap<String, (&'a str, &'a Raw)>,
    /// Whether the name ends in `weight`, as that of a linear layer's does.
    pub is_linear: bool,
    /// Whether the name is that of a module's `weight`, so that all else in the module is the layer's.
    has_module: bool,
}

/// The float model's name for a tensor that holds its codes under another.
pub fn name_of(tensor: &str, all: &BTreeMap<String, Raw>) -> Option<String> {
    let last = tensor.rsplit('.').next()?;
    if MAINS[1..].contains(&last) {
        return Some(format!("{}weight", &tensor[..tensor.len() - last.len()]));
    }
    let stem = tensor.strip_suffix("_blocks").or(tensor.strip_suffix(".blocks"))?;
    matches!(all[tensor].kind, Kind::U8 | Kind::Refused(..)).then(|| stem.into())
}

/// Gemma 4's router has a scale for its input, and one for each expert's output. GGUF names them after the
/// weights beside them, but only into NVFP4's is any scale of the weights folded.
fn has_router_scale(all: &BTreeMap<String, Raw>, name: &str) -> bool {
    let block =
        ["ffn_gate_inp.weight", "ffn_down_exps.weight"].iter().find_map(|it| name.strip_suffix(it));
    let input = block.and_then(|it| all.get(&format!("{it}ffn_gate_inp.scale")));
    input.is_some_and(|it| it.count() >= LEAST_K)
        && all.get(name).is_some_and(|it| it.kind != Kind::NVFP4)
}

impl<'a> Parts<'a> {
    pub fn of(all: &'a BTreeMap<String, Raw>, name: &str, has_companions: bool) -> Self {
        let is_linear = name.rsplit('.').next() == Some("weight");
        let mut found = BTreeMap::new();
        found
            .extend(all.get_key_value(name).map(|(name, raw)| ("weight".into(), (&name[..], raw))));
        let starts = match name.strip_suffix("weight").filter(|_| is_linear) {
            _ if !has_companions => vec![],
            Some(module) => vec![module.to_owned()],
            None => vec![format!("{name}_"), format!("{name}.")],
        };
        for start in starts {
            for (name, raw) in all.range(start.clone()..).take_while(|it| it.0.starts_with(&start))
            {
                let rest = &name[start.len()..];
                // Any other dot leads into a module of its own.
                if !rest.contains('.') || (is_linear && rest.starts_with("weight.")) {
                    let key = match rest.starts_with("weight_") || is_linear {
                        true => rest.into(),
                        false => format!("weight_{rest}"),
                    };
                    found.insert(key, (&name[..], raw));
                }
            }
        }
        // quanto and torchao keep codes and scales under one stem, by conventions that anygemm doesn't read.
        let stem = ["_data", "_qdata"].iter().find_map(|it| name.strip_suffix(it));
        let scale = stem.and_then(|it| all.get_key_value(&format!("{it}_scale")));
        found.extend(
            scale
                .filter(|_| has_companions)
                .map(|(name, raw)| ("other_scale".into(), (&name[..], raw))),
        );
        if has_router_scale(all, name) {
            found.remove("scale");
        }
        Self { found, is_linear, has_module: name.ends_with(".weight") }
    }

    pub fn has(&self, key: &str) -> bool {
        self.found.contains_key(key)
    }

    /// The tensor that has the codes or the elements.
    pub fn main(&self) -> Option<&'a Raw> {
        self.main_key().map(|key| self.found[key].1)
    }

    pub fn main_key(&self) -> Option<&'static str> {
        let is_main = |key: &&str| match self.found.get(*key) {
            Some((_, raw)) if *key == "weight_blocks" => {
                matches!(raw.kind, Kind::U8 | Kind::Refused(..))
            }
            found => found.is_some() && (self.is_linear || *key == "weight"),
        };
        MAINS.into_iter().find(is_main)
    }

    /// A part whose bytes are all there.
    pub fn get(&self, key: &str) -> Result<&'a Raw> {
        let &(name, raw) =
            self.found.get(key).with_context(|| format!("its companion {key} is missing"))?;
        let whole = raw.length().map(|_| raw);
        if key == "weight" { whole } else { whole.with_context(|| name.to_owned()) }
    }

    pub fn optional(&self, key: &str) -> Result<Option<&'a Raw>> {
        self.has(key).then(|| self.get(key)).transpose()
    }

    /// A part that must have this type and shape.
    pub fn exactly(&self, key: &str, kind: Kind, shape: &[usize]) -> Result<&'a Raw> {
        let raw = self.get(key)?;
        let wanted = Raw { kind, shape: shape.into(), ..raw.clone() };
        ensure!(
            (&raw.kind, &raw.shape) == (&wanted.kind, &wanted.shape),
            "{}, where its other parts call for {}",
            self.shown(key),
            wanted.shown()
        );
        Ok(raw)
    }

    /// Such as `up.scales is (2, 8) of f16`, for a part that is there.
    pub fn shown(&self, key: &str) -> String {
        format!("{} is {}", self.found[key].0, self.found[key].1.shown())
    }

    /// The companions that may say what the weights mean. Beside a float, which means something
    /// by itself, fewer do.
    pub fn telling(&self) -> impl Iterator<Item = &str> {
        let main = self.main().filter(|it| it.kind.is_wide_float());
        let tells = move |key: &&str| match main {
            _ if !TELLING.iter().any(|it| key.contains(it)) || self.is_of_activations(key) => false,
            Some(raw) => {
                self.is_linear
                    && (key.contains("weight") || raw.shape.len() > 1 && key.starts_with("scale"))
            }
            None => true,
        };
        self.found.keys().map(String::as_str).filter(tells)
    }

    fn is_of_activations(&self, key: &str) -> bool {
        let role = key.strip_prefix("weight_").filter(|_| !self.is_linear).unwrap_or(key);
        let is_among = |starts: &[&str]| starts.iter().any(|it| role.starts_with(it));
        let has_experts = self.main().is_some_and(|it| it.shape.len() > 2);
        is_among(&OF_OUTPUTS)
            || (is_among(&OF_INPUTS) && (has_experts || self.found[key].1.count() < LEAST_K))
    }

    /// Those companions that are the layer's alone.
    fn own(&self) -> impl Iterator<Item = (&str, &'a str)> {
        let telling: Vec<_> = self.telling().collect();
        let is_own = move |key: &str| {
            let is_part = self.has_module
                || telling.contains(&key)
                || MAINS.contains(&key)
                || key == "weight_shape";
            is_part && !(key == "weight" || key == "bias" || self.is_of_activations(key))
        };
        self.found.iter().map(|(key, part)| (&key[..], part.0)).filter(move |it| is_own(it.0))
    }

    /// Refuses a layer that has more parts than these, since nobody knows what they would change.
    pub fn only(&self, known: &[&str]) -> Result<()> {
        let twin = self.found.get("weight").filter(|_| !known.contains(&"weight")).map(|it| it.0);
        match self.own().find(|it| !known.contains(&it.0)).map(|it| it.1).or(twin) {
            Some(name) => bail!(
                "its values may depend on {name}, which belongs to no method that anygemm knows"
            ),
            None => Ok(()),
        }
    }

    /// The names that a list of the model leaves out, as the layer stands for them.
    pub fn folded(&self) -> Vec<&'a str> {
        let is_layer =
            self.main_key().is_some_and(|it| it != "weight" || self.telling().count() > 0);
        let is_float =
            self.main().is_some_and(|it| it.kind.is_wide_float()) && !self.has("weight.absmax");
        self.own().filter(|_| is_layer && !is_float).map(|it| it.1).collect()
    }
}
