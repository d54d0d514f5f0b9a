package server

import (
	"context"
	"net/http"
	"path"
)

func (s *Server) listModels(_ context.Context, w *response, _ *http.Request) error {
	return w.json(http.StatusOK, object{"object": "list", "data": []object{s.describe()}})
}

func (s *Server) getModel(_ context.Context, w *response, r *http.Request) error {
	// A name may be a file's path, and the router cleans those.
	if id := r.PathValue("id"); path.Clean("/"+id) != path.Clean("/"+s.config.Name) {
		return s.noSuchModel(id)
	}
	return w.json(http.StatusOK, s.describe())
}

func (s *Server) describe() object {
	return object{"id": s.config.Name, "object": "model", "created": s.started.Unix(), "owned_by": "vkquant"}
}

func (s *Server) noSuchModel(name string) error {
	e := badField("model", "model_not_found", "is %q, and this server has only %q: ask for that, or start it with --name", name, s.config.Name)
	e.status = http.StatusNotFound
	return e
}
