//! Turns a text into a vector, for finding texts that are like it.

use anyhow::{Result, anyhow, ensure};
use genai::adapter::AdapterKind;

use super::pseudonyms::Pseudonyms;
use super::server::Server;
use super::settings::{EmbeddingSettings, Provider};
use crate::signal::clip;

/// Small embedding models read 512 tokens, and some servers refuse more.
const MAX_TEXT_BYTES: usize = 1000;
const MAX_DIMENSIONS: usize = 8192;

pub struct Embedder {
    settings: EmbeddingSettings,
    server: Server,
}

impl Embedder {
    pub fn new(settings: &EmbeddingSettings) -> Result<Embedder> {
        let server = Server::new(settings.base()?, settings.timeout)?;
        Ok(Embedder { settings: settings.clone(), server })
    }

    pub fn model(&self) -> &str {
        &self.settings.model
    }

    /// The vector has length one, so the dot product of two is their cosine.
    pub async fn embed(&self, text: &str) -> Result<Vec<f32>> {
        // Cut afterwards, since half an id would not be recognized.
        let hidden = Pseudonyms::avoiding(&[text]).hide(text.trim());
        let text = clip(&hidden, MAX_TEXT_BYTES);
        ensure!(!text.is_empty(), "there is no text to embed");
        let server = &self.server;
        let key = self.settings.key();
        let key = key.as_deref();
        let target = match self.settings.provider {
            Provider::OpenAi => server.target_at("embeddings", AdapterKind::OpenAI, self.model(), key),
            Provider::Ollama => server.target_at("api/embed", AdapterKind::Ollama, self.model(), key),
            Provider::Gemini => server.target(AdapterKind::Gemini, self.model(), key),
            other => return Err(anyhow!("{other} cannot be used for embeddings")),
        };
        let response = server.call(key, || server.client.embed(target.clone(), text, None)).await;
        let vectors = response.map_err(|error| anyhow!("cannot embed: {error}"))?.into_vectors();
        unit_length(&vectors.into_iter().next().unwrap_or_default())
    }
}

fn unit_length(vector: &[f32]) -> Result<Vec<f32>> {
    ensure!(vector.len() <= MAX_DIMENSIONS, "the embedding has more than {MAX_DIMENSIONS} dimensions");
    let length = vector.iter().map(|part| f64::from(*part).powi(2)).sum::<f64>().sqrt();
    ensure!(length.is_normal(), "the embedding is empty, all zeros or not finite");
    Ok(vector.iter().map(|part| (f64::from(*part) / length) as f32).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_without_a_direction_is_refused() {
        for vector in [vec![], vec![0.0, 0.0], vec![f32::INFINITY], vec![f32::NAN], vec![1.0; MAX_DIMENSIONS + 1]] {
            assert!(unit_length(&vector).is_err());
        }
    }
}
