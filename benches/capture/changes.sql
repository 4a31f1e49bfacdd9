-- Makes :changes changes in transactions of :size: half inserts, two fifths updates and a tenth deletes.
CREATE PROCEDURE change(changes int, size int) LANGUAGE plpgsql AS $$
BEGIN
    FOR low IN 0 .. changes / 2 - 1 BY size / 2 LOOP
        INSERT INTO orders
        SELECT id, id % 9973, 'open', id % 100000 / 100.0, 'SEK', id % 2 = 0, now(), current_date,
            md5(id::text)::uuid, 'Leave it at gate ' || id % 40 || ', and call the warehouse an hour before'
        FROM generate_series(low, low + size / 2 - 1) id;
        UPDATE orders SET status = 'paid', total = total + 1 WHERE id >= low AND id < low + size / 10 * 4;
        DELETE FROM orders WHERE id >= low AND id < low + size / 10;
        COMMIT;
    END LOOP;
END $$;

SET synchronous_commit = off;
SET enable_seqscan = off;
INSERT INTO began VALUES (1);
CALL change(:changes, :size);
SET synchronous_commit = on;
INSERT INTO ended VALUES (1);
