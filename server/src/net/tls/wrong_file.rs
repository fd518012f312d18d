//! Says what a file holds in place of a certificate or a key, and what to do about it.

use super::certificate::children;
use memchr::memmem;
use rustls::pki_types::pem;

pub(super) const DAMAGED: &str = "damaged; get a fresh copy of the file";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    Certificate,
    Key,
}

const ENCRYPTED: &str = "it has an encrypted key, and a server cannot ask for the password; \
    decrypt the key with `openssl pkey -in FILE -out NEW`";

/// For each kind of file, some text that gives it away, and the explanation. The first match counts.
#[rustfmt::skip]
const INSTEAD_OF_CERTIFICATE: &[(&str, &str)] = &[
    ("BEGIN TRUSTED CERTIFICATE", "its certificate has OpenSSL's trust settings; remove them with `openssl x509 -in FILE -out NEW`"),
    ("BEGIN PKCS7", "it is a PKCS#7 bundle; convert it with `openssl pkcs7 -print_certs -in FILE -out NEW`"),
    ("CERTIFICATE REQUEST-", "it is only a request for a certificate; use the certificate that was issued for the request"),
    ("PRIVATE KEY-", "it has a private key and no certificate; see whether the two files are swapped"),
];
#[rustfmt::skip]
const INSTEAD_OF_KEY: &[(&str, &str)] = &[
    ("BEGIN ENCRYPTED PRIVATE KEY", ENCRYPTED),
    ("BEGIN OPENSSH PRIVATE KEY", "it is in OpenSSH's format; convert a copy with `ssh-keygen -p -N '' -m PKCS8 -f COPY`"),
    ("BEGIN DSA PRIVATE KEY", "DSA keys are not supported; use RSA, ECDSA or Ed25519"),
    ("PUBLIC KEY-", "it has only a public key; use the private key"),
    ("BEGIN CERTIFICATE-", "it has a certificate and no private key; see whether the two files are swapped"),
];

/// The cause and the cure for a file of these `bytes`, which the PEM parser refused with `error`.
pub(super) fn explain(bytes: &[u8], wanted: Wanted, error: &pem::Error) -> String {
    let has = |text: &str| memmem::find(bytes, text.as_bytes()).is_some();
    let (known, label, tool) = match wanted {
        Wanted::Certificate => (INSTEAD_OF_CERTIFICATE, "CERTIFICATE", "x509"),
        Wanted::Key => (INSTEAD_OF_KEY, "PRIVATE KEY", "pkey"),
    };
    match error {
        pem::Error::NoItemsFound => {}
        // An encrypted key of PKCS#1 or SEC1 has header lines, which the parser takes for base64.
        _ if has("Proc-Type: 4,ENCRYPTED") => return ENCRYPTED.into(),
        pem::Error::MissingSectionEnd { .. } => {
            return "it is cut short before an END line; get a fresh copy of the file".into();
        }
        _ => return format!("its PEM text is {DAMAGED}"),
    }
    if let Some((_, explanation)) = known.iter().find(|(text, _)| has(text)) {
        return (*explanation).into();
    }
    let expected = format!("use a PEM file, which has the line -----BEGIN {label}-----");
    match children(bytes).as_deref() {
        // Of these formats, only PKCS#12 begins with the version number 3.
        Some([[2, 1, 3], ..]) => {
            "it is a PKCS#12 archive; convert it with `openssl pkcs12 -nodes -in FILE -out NEW`"
                .into()
        }
        Some([_, ..]) => {
            format!(
                "it is DER, not PEM; convert it with `openssl {tool} -inform der -in FILE -out NEW`"
            )
        }
        _ if bytes.starts_with(b"\xff\xfe") => "it is UTF-16; save it as ASCII or UTF-8".into(),
        _ if bytes.trim_ascii().is_empty() => format!("it is empty; {expected}"),
        _ => format!("its format is unknown; {expected}"),
    }
}
