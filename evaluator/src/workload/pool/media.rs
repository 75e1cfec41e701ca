//! Tells the images, sounds and videos in a record, none of which can be sent.

use minijinja::Value;

use super::path::{fields, items};

/// The fields of a turn or a row that hold what is not text.
pub(super) const MEDIA_FIELDS: [&str; 6] =
    ["image", "images", "audio", "audios", "video", "videos"];
/// These may only say where a text came from, as an article's picture does.
pub(super) const MEDIA_ADDRESS_FIELDS: [&str; 8] = [
    "image_url",
    "image_urls",
    "image_path",
    "image_paths",
    "audio_url",
    "audio_path",
    "video_url",
    "video_path",
];
const MEDIA_EXTENSIONS: [&str; 22] = [
    "avif", "bmp", "gif", "heic", "jpeg", "jpg", "png", "svg", "tif", "tiff", "webp", "aac",
    "flac", "m4a", "mp3", "ogg", "wav", "avi", "mkv", "mov", "mp4", "webm",
];
/// How an address begins, and then a PNG and a JPEG in base64.
const MEDIA_BEGINNINGS: [&str; 5] = ["http://", "https://", "data:", "iVBORw0KGgo", "/9j/"];

pub(super) fn refuse_media(name: &str, value: Option<Value>) -> Result<(), String> {
    match value {
        // A flag such as `"image": false` says that there is none.
        Some(value) if value.is_true() => Err(format!("has `{name}`, and only text can be sent")),
        _ => Ok(()),
    }
}

/// Whether the value of one of [`MEDIA_FIELDS`] is, or holds, a media file or the way to one. A
/// container's image and a caption are neither.
pub(super) fn names_media(value: &Value) -> bool {
    if let Some(text) = value.as_str() {
        let extension = text.rsplit_once('.').map_or("", |(_, last)| last).trim();
        let is_a_file = MEDIA_EXTENSIONS
            .iter()
            .any(|known| known.eq_ignore_ascii_case(extension));
        return is_a_file
            || MEDIA_BEGINNINGS
                .iter()
                .any(|first| text.starts_with(*first));
    }
    match items(value) {
        Some(list) => list.iter().any(names_media),
        None => fields(value).iter().any(|(_, inner)| names_media(inner)),
    }
}
