"""Amazon SQS, standard and FIFO, as a source and as a sink."""
