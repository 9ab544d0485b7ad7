//! What the JSON files beside a model say of its quantisation.
//!
//! The tensors' names and shapes say nearly everything. This settles the rest, and stops layouts that only look known.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::raw::Bytes;

/// The files of AutoGPTQ and of AutoAWQ, from before config.json said as much, and their methods.
const OWN_FILES: [(&str, &str); 2] =
    [("quantize_config.json", "gptq"), ("quant_config.json", "awq")];

/// The size that stands for the −1 of a whole column.
const WHOLE: usize = usize::MAX;

/// A `quantization_config`.
#[derive(Default)]
pub struct Config {
    /// In lower case. Without one, the model says nothing.
    pub method: Option<String>,
    settings: Value,
}

impl Config {
    pub fn of_method(method: &str) -> Self {
        Self { method: Some(method.into()), settings: Value::Null }
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let read = |name: &str| {
            let path = folder.join(name);
            let value = path.symlink_metadata().is_ok().then(|| json(&path)).transpose();
            value.with_context(|| format!("{name} can't be read"))
        };
        let model = read("config.json")?.unwrap_or_default();
        let keys = ["quantization_config", "compression_config"];
        let places = [&model, &model["text_config"]].map(|part| keys.map(|key| &part[key]));
        let settings = places.as_flattened().iter().copied().find(|it| !it.is_null());
        ensure!(
            settings.is_none_or(Value::is_object),
            "config.json is damaged: its quantization_config isn't an object"
        );
        let mut config = Self { method: None, settings: settings.cloned().unwrap_or_default() };
        config.method = config.text("quant_method");
        for (name, method) in OWN_FILES {
            if config.method.as_ref().is_none_or(|it| it == method)
                && let Some(Value::Object(own)) = read(name)?
            {
                for (key, value) in own {
                    let old = &mut config.settings[&key];
                    let spelled = |it: &Value| it.to_string().to_lowercase();
                    ensure!(
                        old.is_null() || !is_decisive(&key) || spelled(old) == spelled(&value),
                        "config.json and {name} disagree on {key}: {old} and {value}"
                    );
                    *old = value;
                }
                config.method = config.text("quant_method").or(Some(method.into()));
            }
        }
        Ok(config)
    }

    pub fn get(&self, key: &str) -> &Value {
        &self.settings[key]
    }

    /// In lower case.
    pub fn text(&self, key: &str) -> Option<String> {
        let value = Some(self.get(key)).filter(|it| !it.is_null())?;
        Some(value.as_str().map_or(value.to_string(), |it| it.trim().to_lowercase()))
    }

    /// The settings of each kind of layer: compressed-tensors' groups, or the model's own and GPTQModel's exceptions.
    pub fn schemes(&self) -> Vec<&Value> {
        let values = |key| self.get(key).as_object().into_iter().flat_map(|it| it.values());
        let groups = values("config_groups").map(|it| &it["weights"]).filter(|it| it.is_object());
        let groups: Vec<_> = groups.collect();
        if groups.is_empty() { values("dynamic").chain([&self.settings]).collect() } else { groups }
    }

    /// The widths of codes that it states.
    pub fn bits(&self) -> Vec<usize> {
        self.sizes(&["/bits", "/w_bit", "/num_bits"])
            .into_iter()
            .map(|it| if it == WHOLE { 0 } else { it })
            .collect()
    }

    /// The extents along n and along k that it gives the weights of one scale.
    pub fn blocks(&self) -> [Vec<usize>; 2] {
        [
            self.sizes(&["/weight_block_size/0", "/block_structure/0"]),
            self.sizes(&[
                "/weight_block_size/1",
                "/block_structure/1",
                "/group_size",
                "/q_group_size",
            ]),
        ]
    }

    fn sizes(&self, pointers: &[&str]) -> Vec<usize> {
        let size = |it: &Value| it.as_f64().or_else(|| it.as_str()?.trim().parse().ok());
        let schemes = self.schemes().into_iter();
        let stated = schemes.flat_map(|scheme| pointers.iter().filter_map(|it| scheme.pointer(it)));
        let size = |it| size(it).map(|it: f64| if it < 1.0 { WHOLE } else { it as usize });
        let mut sizes: Vec<_> = stated.filter_map(size).collect();
        sizes.sort_unstable();
        sizes.dedup();
        sizes
    }
}

/// Whether the values of weights depend on this setting.
fn is_decisive(key: &str) -> bool {
    ["quant_method", "checkpoint_format", "format", "version", "bits", "group_size"].contains(&key)
}

pub fn json(path: &Path) -> Result<Value> {
    let bytes = Bytes::map(path)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    // Python writes these words for floats that JSON lacks. No setting that is read here is one.
    let lenient = || serde_json::from_str(&text.replace("Infinity", "0").replace("NaN", "0"));
    let value: Value = serde_json::from_str(&text).or_else(|_| lenient())?;
    ensure!(value.is_object(), "it isn't a JSON object");
    Ok(value)
}
