// go run .
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
)

type order struct {
	ID       *int `json:"id"`
	Quantity int  `json:"quantity"`
}

func save(w http.ResponseWriter, r *http.Request) {
	var o order
	if err := json.NewDecoder(r.Body).Decode(&o); err != nil || o.ID == nil || o.Quantity < 1 {
		http.Error(w, "an order needs an id and a positive quantity", 422) // Rejected.
		return
	}
	data, _ := json.Marshal(o)
	if err := os.WriteFile(fmt.Sprintf("%s/%d.json", os.Getenv("ORDERS_DIR"), *o.ID), data, 0o644); err != nil {
		http.Error(w, err.Error(), 500) // Retried.
		return
	}
	w.WriteHeader(204) // Accepted.
}

func main() {
	socket := os.Getenv("APP_SOCKET")
	os.Remove(socket) // A crash leaves the old socket behind.
	listener, err := net.Listen("unix", socket)
	if err == nil {
		err = os.Chmod(socket, 0o660) // The sidecar is another user in our group.
	}
	if err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("POST /orders", save)

	stopping, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	var server http.Server
	go server.Serve(listener)
	<-stopping.Done()
	server.Shutdown(context.Background()) // Finishes the requests under way.
}
