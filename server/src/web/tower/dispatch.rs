//! Passing hyper's requests to the tower service, and its responses back.

use super::expect::{WithheldBody, expects_continue};
use super::request_body::{Patience, RequestBody, Source, Upload};
use super::response_body::ResponseBody;
use super::traffic::{ActiveRequest, Traffic};
use crate::conn::backlog;
use crate::worker::scope;
use http::header::{CONNECTION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body::Body;
use hyper::body::Incoming;
use pin_project_lite::pin_project;
use std::cell::RefCell;
use std::error::Error;
use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use tower_service::Service;

/// In a shutdown, an HTTP/1 connection is served at most this many pipelined requests more.
const REQUESTS_IN_DRAIN: u8 = 64;

pub(super) type BoxError = Box<dyn Error + Send + Sync>;

/// A tower service for HTTP, with all its bounds under one name.
pub(super) trait App:
    Service<Request<RequestBody>, Response = Response<Self::Body>, Error: Into<BoxError>>
    + Clone
    + 'static
{
    type Body: Body<Error: Into<BoxError>> + 'static;
}

impl<S, B> App for S
where
    S: Service<Request<RequestBody>, Response = Response<B>, Error: Into<BoxError>>
        + Clone
        + 'static,
    B: Body<Error: Into<BoxError>> + 'static,
{
    type Body = B;
}

/// What hyper calls for each request of one connection.
pub(super) struct Dispatch<S> {
    app: RefCell<S>,
    traffic: Rc<Traffic>,
}

impl<S: App> Dispatch<S> {
    pub(super) fn new(app: S, traffic: Rc<Traffic>) -> Self {
        let app = RefCell::new(app);
        Self { app, traffic }
    }

    /// A service that is not ready is left to the request, which waits for it, and a clone takes its place.
    #[inline]
    fn start(&self, request: Request<RequestBody>) -> Call<S::Future, Response<S::Body>, S::Error> {
        let app = &mut *self.app.borrow_mut();
        let readiness = match app.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => {
                return Call::Begun {
                    future: app.call(request),
                };
            }
            other => other,
        };
        let mut waiting = mem::replace(app, app.clone());
        let future = Box::pin(async move {
            match readiness {
                Poll::Ready(failure) => failure?,
                Poll::Pending => poll_fn(|cx| waiting.poll_ready(cx)).await?,
            }
            waiting.call(request).await
        });
        Call::Delayed { future }
    }

    /// Starts a request whose client waits for `100 Continue`. A handler that accepts the request, and keeps
    /// its body for later, gets that body. A refusal still spares the client the upload.
    #[inline(never)]
    fn start_withheld(
        &self,
        request: Request<Incoming>,
        upload: Option<Arc<Upload>>,
    ) -> Call<S::Future, Response<S::Body>, S::Error> {
        let request = request.map(WithheldBody::new);
        let ask = request.body().ask();
        let call = self.start(request.map(|body| RequestBody::new(Source::Withheld(body), upload)));
        let future = Box::pin(async move {
            let response = call.await?;
            if response.status().is_success() {
                ask.await;
            }
            Ok(response)
        });
        Call::Delayed { future }
    }
}

impl<S: App> hyper::service::Service<Request<Incoming>> for Dispatch<S> {
    type Response = Response<ResponseBody<S::Body>>;
    type Error = S::Error;
    type Future = Exchange<S::Future, S::Body, S::Error>;

    #[inline]
    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let is_http1 = !self.traffic.is_http2;
        if is_http1 {
            self.traffic
                .link
                .expect_body(request.body().size_hint().exact());
        }
        let has_body = !request.body().is_end_stream();
        let is_grpc = has_body && !is_http1 && is_grpc(request.headers());
        let patience = if is_grpc {
            Patience::Pauses
        } else {
            Patience::Frame
        };
        let upload = has_body.then(|| self.traffic.begin_upload(patience));
        Exchange {
            active: Some(ActiveRequest::begin(&self.traffic)),
            grpc_upload: upload.as_ref().filter(|_| is_grpc).map(Arc::downgrade),
            is_connect: request.method() == Method::CONNECT,
            call: match upload.is_some() && expects_continue(&request) {
                true => self.start_withheld(request, upload),
                false => {
                    self.start(request.map(|body| RequestBody::new(Source::Direct(body), upload)))
                }
            },
        }
    }
}

pin_project! {
    #[project = CallProjection]
    enum Call<F, R, E> {
        Begun { #[pin] future: F },
        Delayed { future: Pin<Box<dyn Future<Output = Result<R, E>>>> },
    }
}

impl<F: Future<Output = Result<R, E>>, R, E> Future for Call<F, R, E> {
    type Output = Result<R, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        match self.project() {
            CallProjection::Begun { future } => future.poll(cx),
            CallProjection::Delayed { future } => future.as_mut().poll(cx),
        }
    }
}

pin_project! {
    /// One request, until its response begins.
    pub(super) struct Exchange<F, B, E> {
        #[pin]
        call: Call<F, Response<B>, E>,
        active: Option<ActiveRequest>,
        grpc_upload: Option<Weak<Upload>>,
        is_connect: bool,
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for Exchange<F, B, E> {
    type Output = Result<Response<ResponseBody<B>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let this = self.project();
        let (mut head, body) = ready!(this.call.poll(cx))?.into_parts();
        let active = this
            .active
            .take()
            .expect("hyper polls for a response only until it has one");
        if !active.traffic().is_http2 {
            finish_http1_head(&mut head, *this.is_connect, active.traffic());
        } else if let Some(upload) = this.grpc_upload.as_ref().and_then(Weak::upgrade)
            && is_grpc(&head.headers)
        {
            upload.stop_timing();
        }
        Poll::Ready(Ok(Response::from_parts(
            head,
            ResponseBody::new(body, active),
        )))
    }
}

fn is_grpc(headers: &HeaderMap) -> bool {
    (headers.get(CONTENT_TYPE)).is_some_and(|name| name.as_bytes().starts_with(b"application/grpc"))
}

/// Notes a response that ends HTTP, and in a shutdown tells the client that the connection will close.
#[inline]
fn finish_http1_head(head: &mut http::response::Parts, is_connect: bool, traffic: &Traffic) {
    if head.status == StatusCode::SWITCHING_PROTOCOLS || is_connect && head.status.is_success() {
        traffic.link.expect_other_protocol();
        traffic.is_upgraded.set(true);
        traffic.handover.set(head.extensions.remove());
        return;
    }
    let is_last = scope::with(|scope| {
        let (id, table) = (traffic.link.conn.id(), &*scope.w.table);
        if !table.cx().is_draining {
            return false;
        }
        traffic
            .served_in_drain
            .update(|served| served.saturating_add(1));
        let waiting = match scope.offer.as_ref().filter(|offer| offer.conn == id) {
            Some(offer) => offer.input.peek().len(),
            None => table.find(id).map_or(0, backlog::unread),
        };
        waiting == 0 || traffic.served_in_drain.get() > REQUESTS_IN_DRAIN
    });
    if is_last {
        head.headers
            .insert(CONNECTION, HeaderValue::from_static("close"));
    }
}
