//! Gives snow graviola's AES-GCM, which encrypts and authenticates in one pass. snow's own takes two, and is too slow
//! for a stream between ranks. Both compute the same, so hosts with either can talk.

use graviola::aead::AesGcm;
use snow::params::{CipherChoice, DHChoice, HashChoice};
use snow::resolvers::{CryptoResolver, DefaultResolver};
use snow::types::{Cipher, Dh, Hash, Random};

use super::TAG;

/// Whether the processor has all that graviola demands.
#[cfg(target_arch = "x86_64")]
fn is_supported() -> bool {
    is_x86_feature_detected!("aes")
        && is_x86_feature_detected!("pclmulqdq")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("adx")
        && is_x86_feature_detected!("avx2")
}

/// Whether the processor has all that graviola demands.
#[cfg(target_arch = "aarch64")]
fn is_supported() -> bool {
    use std::arch::is_aarch64_feature_detected as has;
    has!("aes") && has!("pmull") && has!("sha2")
}

pub struct Resolver;

impl CryptoResolver for Resolver {
    fn resolve_rng(&self) -> Option<Box<dyn Random>> {
        DefaultResolver.resolve_rng()
    }

    fn resolve_dh(&self, choice: &DHChoice) -> Option<Box<dyn Dh>> {
        DefaultResolver.resolve_dh(choice)
    }

    fn resolve_hash(&self, choice: &HashChoice) -> Option<Box<dyn Hash>> {
        DefaultResolver.resolve_hash(choice)
    }

    fn resolve_cipher(&self, choice: &CipherChoice) -> Option<Box<dyn Cipher>> {
        match choice {
            CipherChoice::AESGCM if is_supported() => Some(Box::new(FastAes(None))),
            _ => DefaultResolver.resolve_cipher(choice),
        }
    }
}

struct FastAes(Option<AesGcm>);

impl FastAes {
    fn keyed(&self) -> &AesGcm {
        self.0.as_ref().expect("snow sets the key first")
    }
}

/// As Noise has it for AES-GCM: 32 zero bits, and the number in big-endian order.
fn nonce(number: u64) -> [u8; 12] {
    *u128::from(number).to_be_bytes().last_chunk().expect("16 bytes hold 12")
}

impl Cipher for FastAes {
    fn name(&self) -> &'static str {
        "AESGCM"
    }

    fn set(&mut self, key: &[u8; 32]) {
        self.0 = Some(AesGcm::new(key));
    }

    fn encrypt(&self, number: u64, associated: &[u8], plaintext: &[u8], out: &mut [u8]) -> usize {
        let (text, rest) = out.split_at_mut(plaintext.len());
        text.copy_from_slice(plaintext);
        self.keyed().encrypt(
            &nonce(number),
            associated,
            text,
            rest.first_chunk_mut().expect("snow checks the room"),
        );
        plaintext.len() + TAG
    }

    fn decrypt(
        &self,
        number: u64,
        associated: &[u8],
        sealed: &[u8],
        out: &mut [u8],
    ) -> Result<usize, snow::Error> {
        let (ciphertext, tag) = sealed.split_last_chunk::<TAG>().ok_or(snow::Error::Decrypt)?;
        let text = &mut out[..ciphertext.len()];
        text.copy_from_slice(ciphertext);
        self.keyed().decrypt(&nonce(number), associated, text, tag).map_err(|_| snow::Error::Decrypt)?;
        Ok(text.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_computes_what_snows_own_does() {
        let resolvers: [&dyn CryptoResolver; 2] = [&Resolver, &DefaultResolver];
        let mut ciphers = resolvers.map(|resolver| resolver.resolve_cipher(&CipherChoice::AESGCM).unwrap());
        ciphers.iter_mut().for_each(|cipher| cipher.set(&[9; 32]));
        for (number, len) in [(0, 0), (1, 1), (0x0102_0304_0506_0708, 127), (7, 64_000)] {
            let plaintext = Vec::from_iter((0..len).map(|at| at as u8));
            let [ours, theirs] = ciphers.each_ref().map(|cipher| {
                let mut sealed = vec![0; len + TAG];
                assert_eq!(cipher.encrypt(number, b"associated", &plaintext, &mut sealed), sealed.len());
                sealed
            });
            let mut opened = vec![0; len];
            assert_eq!(ciphers[0].decrypt(number, b"associated", &theirs, &mut opened), Ok(len));
            assert!(ours == theirs && opened == plaintext);
            ciphers.iter_mut().for_each(|cipher| cipher.rekey());
        }
    }
}
