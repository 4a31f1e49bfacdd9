CREATE TABLE orders (
    id bigint PRIMARY KEY, customer int, status text, total numeric(12, 2), currency char(3), is_urgent boolean,
    placed timestamptz, due date, reference uuid, note text
);
-- A row in each marks the ends of what is timed.
CREATE TABLE began (id int PRIMARY KEY);
CREATE TABLE ended (id int PRIMARY KEY);
CREATE PUBLICATION debezium FOR ALL TABLES;
SELECT pg_create_logical_replication_slot(name, 'pgoutput') FROM unnest(ARRAY['fast', 'small']) name;
