//! Just enough of an HTTP client to send any header, right or wrong.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::WAIT_TIMEOUT;

pub struct Response {
    pub status: u16,
    /// The status line and all headers, in lower case.
    pub headers: String,
    pub body: BufReader<TcpStream>,
}

impl Response {
    pub fn text(mut self) -> String {
        let mut text = String::new();
        self.body.read_to_string(&mut text).unwrap();
        text
    }
}

/// Sends a request such as `GET /`. It uses HTTP/1.0, so the body is not chunked and ends when the connection closes.
pub fn send(address: &str, request: &str, headers: &[(&str, &str)], body: &str) -> io::Result<Response> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(WAIT_TIMEOUT))?;
    let headers = String::from_iter(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
    stream
        .write_all(format!("{request} HTTP/1.0\r\n{headers}content-length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    let (mut body, mut headers) = (BufReader::new(stream), String::new());
    while body.read_line(&mut headers)? > "\r\n".len() {}
    let status = headers.split(' ').nth(1).and_then(|status| status.parse().ok());
    Ok(Response { status: status.ok_or(io::ErrorKind::UnexpectedEof)?, headers: headers.to_lowercase(), body })
}
